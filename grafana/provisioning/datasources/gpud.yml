apiVersion: 1
datasources:
  - name: Prometheus for gpud
    uid: gpud-prometheus
    type: prometheus
    access: proxy
    url: http://127.0.0.1:9090
    jsonData:
      timeInterval: 15s # The scrape interval in prometheus.yml.
