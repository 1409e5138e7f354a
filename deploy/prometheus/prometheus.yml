global:
  scrape_interval: 2s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  # fedray run SCENARIO --metrics-port 9464
  - job_name: fedray
    static_configs:
      - targets: ["127.0.0.1:9464"]
