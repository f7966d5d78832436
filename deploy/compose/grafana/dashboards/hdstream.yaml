apiVersion: 1
providers:
  - name: hdstream
    type: file
    options:
      path: /etc/grafana/hdstream
