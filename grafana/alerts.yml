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
        expr: time() - gpud_gpu_xid_last_seen_timestamp_seconds{xid=~"46|48|54|62|64|74|79|95|110|119|120|136|140|143|151|155|156|158|167|169|171|172"} < 3600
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
      # Every driver upgrade turns moving off. So does the selftest of it, for up to ten minutes.
      - alert: GpudMovingTurnedOff
        expr: >
          max by (instance) (gpud_gpu_movable < max_over_time(gpud_gpu_movable[1d]))
          unless on (instance) gpud_pause_failed == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Jobs are no longer moved out to lend their cards on {{ $labels.instance }}: see `sudo gpud doctor`."
      - alert: GpudRecordsWarning
        expr: gpud_records_warning == 1
        labels: {severity: critical}
        annotations:
          summary: "gpud on {{ $labels.instance }} found its records missing, damaged or restored: see `gpud status`."
      - alert: GpudLoginFenceFailed
        expr: gpud_login_fence_failed == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The fence around logins does not work on {{ $labels.instance }}: see `sudo gpud doctor`."
      - alert: GpudSelftestFailed
        expr: gpud_selftest_state{state="failed"} == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The selftest failed on {{ $labels.instance }}: run `sudo gpud selftest` to see why."
      - alert: GpudSelftestMissing
        expr: gpud_selftest_state{state="missing"} == 1
        for: 2h
        labels: {severity: warning}
        annotations:
          summary: "No selftest has run on the present driver of {{ $labels.instance }}: run `sudo gpud selftest`."
      # This fires from an hour before the window's start until an hour after it.
      - alert: GpudJobsOverrunMaintenance
        expr: >
          gpud_maintenance_overrunning_jobs > 0
          and abs(gpud_maintenance_start_timestamp_seconds - time()) < 3600
        labels: {severity: warning}
        annotations:
          summary: "The maintenance of {{ $labels.instance }} is due, and may affect {{ $value }} of its jobs: see `gpud status`."
      # A window with no end lasts until a reboot or an undrain.
      - alert: GpudMaintenanceForgotten
        expr: >
          gpud_maintenance_start_timestamp_seconds < time()
          and gpud_maintenance_overrunning_jobs == 0
          unless gpud_maintenance_end_timestamp_seconds
        for: 2h
        labels: {severity: warning}
        annotations:
          summary: "Cards of {{ $labels.instance }} have been empty for maintenance for two hours: reboot it, or run `sudo gpud undrain --window`."
      - alert: GpudJobsLost
        expr: increase(gpud_job_failures_total{reason=~"reboot|supervisor_died|terminated"}[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Jobs were lost on {{ $labels.instance }} ({{ $labels.reason }}): see `gpud queue --all`."
      - alert: GpudJobsRunOutOfMemory
        expr: >
          round(
            increase(gpud_job_failures_total{reason="out_of_memory"}[1h])
            + increase(gpud_requeues_total{reason="out_of_memory"}[1h])
          ) >= 3
        labels: {severity: warning}
        annotations:
          summary: "Jobs on {{ $labels.instance }} ran out of host memory {{ $value }} times in an hour: `gpud show` says whether the job or the box did."
