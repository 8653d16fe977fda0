# No image is published: name the one that you built and pushed. The tag is the chart's appVersion unless given.
image:
  repository: registry.example/turnstop
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

replicas: 2

# The store that the replicas share. A password comes from secretEnv: redis://:$(VALKEY_PASSWORD)@valkey:6379/0
valkeyUrl: redis://valkey:6379/0

# turnstop's settings file, which goes into a ConfigMap. The pods reload it when it changes.
settings: {}
# In place of `settings`: a Secret whose key turnstop.yaml is that file. For teams' webhooks, which are secrets.
settingsSecret: ""

# Secrets whose keys become files in /etc/turnstop, for token_file and api_key_file. The pods reload these too.
secretFiles: []
# Variables from Secrets, read as a pod starts: {TURNSTOP_ADMIN_TOKEN: {name: turnstop, key: admin-token}}
secretEnv: {}
# Plain variables: {OTEL_EXPORTER_OTLP_ENDPOINT: "http://collector:4318"}
env: {}

# The pods' identity, as `sign: aws` needs it on EKS. Name an account that exists, or have one made with these annotations:
# {eks.amazonaws.com/role-arn: "arn:aws:iam::ACCOUNT:role/NAME"}. One that is made is named after the release by default.
serviceAccount:
  create: false
  name: ""
  annotations: {}

service:
  type: ClusterIP
  port: 8787
  # ClientIP keeps each caller on one replica. AWS refuses it for a LoadBalancer, so set None there.
  sessionAffinity: ClientIP
  annotations: {}

disruptionBudget:
  enabled: true
  maxUnavailable: 1

# No CPU limit: throttling would delay every chunk of every stream. Paused requests keep up to 1 GiB of bodies in memory.
resources:
  requests: {cpu: 250m, memory: 256Mi}
  limits: {memory: 2Gi}

podAnnotations: {}
podLabels: {}
nodeSelector: {}
tolerations: []
affinity: {}

# These two need the Prometheus Operator. Give them the labels that your Prometheus selects by.
podMonitor:
  enabled: false
  interval: 15s
  labels: {}
prometheusRule:
  enabled: false
  labels: {}

# A ConfigMap for the sidecar of Grafana's chart, which looks for this label.
dashboards:
  enabled: false
  labels: {grafana_dashboard: "1"}
