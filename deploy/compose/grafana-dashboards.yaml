apiVersion: 1
providers:
  - name: vgf-serve
    options:
      path: /etc/grafana/dashboards
