apiVersion: 1
providers:
  - name: warmlane
    type: file
    options:
      path: /etc/grafana/provisioning/dashboards
