apiVersion: 1
providers:
  - name: fedray
    folder: fedray
    type: file
    options: {path: /etc/grafana/dashboards}
