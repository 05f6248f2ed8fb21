rule_files: [alerts.yml]

scrape_configs:
  - job_name: hepacs  # the alerts use this name
    scrape_interval: 30s
    scheme: https
    static_configs:
      - targets: ["hepacs.hospital.example:8443"]
