apiVersion: 1
providers:
  - name: pconn
    type: file
    options:
      path: /etc/grafana/dashboards
