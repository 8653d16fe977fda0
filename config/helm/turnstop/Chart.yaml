apiVersion: v2
name: turnstop
description: One turnstop that many agents and teams share
type: application
version: 0.1.0
appVersion: "0.1.0"
