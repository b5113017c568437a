global:
  scrape_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: gpud # alerts.yml counts on this name.
    # If the listener has TLS or a token:
    # scheme: https
    # authorization: {credentials_file: /etc/prometheus/gpud.token}
    static_configs:
      - targets: ["127.0.0.1:19835"]
        labels: {instance: box1}
