groups:
  - name: gpud
    rules:
      - alert: GpudDown
        expr: up{job="gpud"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "gpud on {{ $labels.instance }} does not answer. Running jobs continue."
      - alert: GpudStorageFailing
        expr: gpud_storage_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "gpud on {{ $labels.instance }} cannot write to its database: is the disk full?"
      - alert: GpudDiskNearlyFull
        expr: gpud_disk_nearly_full == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "The disk at {{ $labels.mountpoint }} on {{ $labels.instance }} is nearly full."
      - alert: GpudLogFillsDisk
        expr: gpud_job_log_growth_bytes_per_second > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The log of job {{ $labels.job_id }} of {{ $labels.user }} is filling {{ $labels.mountpoint }} on {{ $labels.instance }}."
      - alert: GpudCutOffFromLab
        expr: gpud_lab_database_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot reach the lab's database and refuses submits: see `gpud status` there."
      - alert: GpudConfigRejected
        expr: gpud_config_last_reload_successful == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "gpud on {{ $labels.instance }} rejected its new config: see `journalctl -u gpud`."
      - alert: GpuDown
        expr: gpud_gpu_state{state="down"} == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Card {{ $labels.gpu }} of {{ $labels.instance }} is out of service: see `gpud status`."
      # This goes by its time, as increase() misses a counter's first event. The codes are the hardware's.
      - alert: GpuHardwareXid
        expr: time() - gpud_gpu_xid_last_seen_timestamp_seconds{xid=~"48|62|64|74|79|95|119|120"} < 3600
        labels: {severity: critical}
        annotations:
          summary: "Card {{ $labels.gpu }} of {{ $labels.instance }} raised Xid {{ $labels.xid }}."
      - alert: GpuRowRemapFailed
        expr: gpud_gpu_remap_failed == 1
        labels: {severity: critical}
        annotations:
          summary: "Card {{ $labels.gpu }} of {{ $labels.instance }} has bad memory that it cannot replace."
      - alert: GpuSlowed
        expr: gpud_gpu_clock_event_active{reason=~"hardware_slowdown|.*thermal|power_brake"} == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Card {{ $labels.gpu }} of {{ $labels.instance }} is slowed: {{ $labels.reason }}."
      # A card is compared with its own past, since many boards give a card fewer lanes than it could take.
      # A card in slices gives no utilisation, so its power tells that it is at work.
      - alert: GpuPcieNarrowed
        expr: >
          gpud_gpu_pcie_lanes < max_over_time(gpud_gpu_pcie_lanes[7d])
          and (gpud_gpu_utilization_ratio > 0.5 or gpud_gpu_power_watts > gpud_gpu_power_limit_watts / 2)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Card {{ $labels.gpu }} of {{ $labels.instance }} is down to {{ $value }} PCIe lanes."
      - alert: GpuHeldIdleWhileOthersWait
        expr: >
          rate(gpud_user_idle_seconds_total[10m]) > 0.9
          and on (instance) max by (instance) (gpud_user_longest_wait_seconds) > 0
        for: 2h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.user }} leaves cards of {{ $labels.instance }} idle while jobs wait."
      - alert: GpudLongWait
        expr: gpud_user_longest_wait_seconds > 4 * 86400
        labels: {severity: warning}
        annotations:
          summary: "A job of {{ $labels.user }} has waited four days on {{ $labels.instance }}."
      - alert: GpudPauseFailed
        expr: gpud_pause_failed == 1
        labels: {severity: critical}
        annotations:
          summary: "A driver call to pause or resume a job failed on {{ $labels.instance }}: see `gpud status`."
      - alert: GpudLenderStaysPaused
        expr: time() - gpud_loan_end_timestamp_seconds > 300
        labels: {severity: critical}
        annotations:
          summary: "A paused job of {{ $labels.user }} has not got card {{ $labels.gpu }} of {{ $labels.instance }} back: see `gpud status`."
