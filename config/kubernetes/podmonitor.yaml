# Scrapes every sidecar in the namespace. Needs the Prometheus Operator.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: turnstop
  # Add the labels that your Prometheus's podMonitorSelector asks for.
spec:
  selector:
    matchLabels:
      turnstop: sidecar
  # Each workload is then one `job` on the dashboards and in the alerts.
  jobLabel: app.kubernetes.io/name
  podMetricsEndpoints:
    - port: turnstop-admin
      path: /metrics
      interval: 15s
