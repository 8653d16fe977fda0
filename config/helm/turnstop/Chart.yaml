apiVersion: v2
name: turnstop
description: One turnstop that many agents and teams share
type: application
version: 0.2.0
appVersion: "0.2.0"
