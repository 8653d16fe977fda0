# For config/compose.yaml.
global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files:
  - alerts.yaml

scrape_configs:
  - job_name: turnstop
    static_configs:
      - targets: [turnstop:9787]

  # Found by name, so that without the demo profile they are absent instead of down.
  - job_name: turnstop-demo
    dns_sd_configs:
      - names: [demo-enforce, demo-observe]
        type: A
        port: 9787
        refresh_interval: 10s
    relabel_configs:
      - source_labels: [__meta_dns_name]
        target_label: instance
