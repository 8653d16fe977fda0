apiVersion: 1
datasources:
  - name: Prometheus
    type: prometheus
    access: proxy
    url: http://prometheus:9090
    isDefault: true
    jsonData:
      # Grafana works out $__rate_interval from this, so keep it equal to Prometheus's scrape_interval.
      timeInterval: 5s
