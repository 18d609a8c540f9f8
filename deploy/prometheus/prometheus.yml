global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  # Each gateway by its own address: through a balancer, their counters would be mixed up.
  - job_name: warmlane
    authorization:
      credentials_file: /run/secrets/admin_key
    static_configs:
      - targets: ["gateway-1:8787", "gateway-2:8787"]
