global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: labtide
    scheme: https
    authorization:
      credentials_file: /srv/prometheus/token
    tls_config:
      ca_file: /srv/prometheus/certificate.pem
      server_name: labtide    # every lab's certificate has this name
    static_configs:
      - targets: ["scheduler:7465"]    # list a standby too
