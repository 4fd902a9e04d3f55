apiVersion: 1
providers:
  - name: dhtsweep
    type: file
    options:
      path: /etc/grafana/dashboards
