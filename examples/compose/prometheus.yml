global:
  scrape_interval: 2s
  evaluation_interval: 10s
rule_files: [alerts.yml]
scrape_configs:
  - job_name: example
    static_configs:
      - targets: ["example:8081"]
