global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files: [alerts.yaml]

scrape_configs:
  - job_name: hdstream
    static_configs:
      - targets: ["worker-1:6066", "worker-2:6066"]
