apiVersion: 1
providers:
  - name: Labtide
    type: file
    options:
      path: /etc/grafana/provisioning/dashboards
