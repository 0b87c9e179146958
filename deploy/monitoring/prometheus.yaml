global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files:
  - alerts.yaml

scrape_configs:
  - job_name: vgf-serve
    dns_sd_configs:
      - names: [vgf-serve]
        type: A
        port: 9464
