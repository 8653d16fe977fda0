apiVersion: 1
providers:
  - name: turnstop
    type: file
    options:
      path: /etc/grafana/dashboards
