apiVersion: 1
providers:
  - name: gpud
    type: file
    options:
      # Where `gpud install` keeps it current. On another machine, copy it and change this.
      path: /opt/gpud/current/grafana/gpud.json
