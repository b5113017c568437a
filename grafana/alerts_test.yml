# promtool test rules alerts_test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="gpud",instance="box1"}', values: '1 0 0 1 0x10'}
    alert_rule_test:
      - {alertname: GpudDown, eval_time: 4m}
      - alertname: GpudDown
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, job: gpud, instance: box1}
            exp_annotations: {summary: "gpud on box1 does not answer. Running jobs continue."}
  - interval: 1m
    input_series:
      - {series: 'gpud_storage_up{instance="box1"}', values: '1 0x10'}
    alert_rule_test:
      - {alertname: GpudStorageFailing, eval_time: 2m}
      - alertname: GpudStorageFailing
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: critical, instance: box1}
            exp_annotations: {summary: "gpud on box1 cannot write to its database: is the disk full?"}
  - interval: 1m
    input_series:
      - {series: 'gpud_config_last_reload_successful{instance="box1"}', values: '1 0x20'}
    alert_rule_test:
      - {alertname: GpudConfigRejected, eval_time: 5m}
      - alertname: GpudConfigRejected
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, instance: box1}
            exp_annotations: {summary: "gpud on box1 rejected its new config: see `journalctl -u gpud`."}
  - interval: 1m
    input_series:
      - {series: 'gpud_gpu_state{instance="box1",gpu="0",state="drained"}', values: '1x5 0x10'}
      - {series: 'gpud_gpu_state{instance="box1",gpu="0",state="down"}', values: '0x5 1x10'}
    alert_rule_test:
      - {alertname: GpuDown, eval_time: 5m}
      - alertname: GpuDown
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, instance: box1, gpu: '0', state: down}
            exp_annotations: {summary: "Card 0 of box1 is out of service: see `gpud status`."}
  - interval: 1m
    input_series:
      - {series: 'gpud_gpu_xid_last_seen_timestamp_seconds{instance="box1",gpu="0",xid="62"}', values: '0x90'}
      - {series: 'gpud_gpu_xid_last_seen_timestamp_seconds{instance="box1",gpu="0",xid="43"}', values: '0x90'}
    alert_rule_test:
      - {alertname: GpuHardwareXid, eval_time: 70m}
      - alertname: GpuHardwareXid
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: critical, instance: box1, gpu: '0', xid: '62'}
            exp_annotations: {summary: "Card 0 of box1 raised Xid 62."}
  - interval: 1m
    input_series:
      - {series: 'gpud_gpu_remap_failed{instance="box1",gpu="0"}', values: '0 0 1'}
    alert_rule_test:
      - {alertname: GpuRowRemapFailed, eval_time: 1m}
      - alertname: GpuRowRemapFailed
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, instance: box1, gpu: '0'}
            exp_annotations: {summary: "Card 0 of box1 has bad memory that it cannot replace."}
  - interval: 1m
    input_series:
      - {series: 'gpud_gpu_clock_event_active{instance="box1",gpu="0",reason="power_cap"}', values: '1x60'}
      - {series: 'gpud_gpu_clock_event_active{instance="box1",gpu="0",reason="software_thermal"}', values: '0x20 1x40'}
    alert_rule_test:
      - {alertname: GpuSlowed, eval_time: 30m}
      - alertname: GpuSlowed
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, instance: box1, gpu: '0', reason: software_thermal}
            exp_annotations: {summary: "Card 0 of box1 is slowed: software_thermal."}
  - interval: 1m
    input_series:
      - {series: 'gpud_gpu_pcie_lanes{instance="box1",gpu="0"}', values: '8x20 4x60'}
      - {series: 'gpud_gpu_utilization_ratio{instance="box1",gpu="0"}', values: '1x20 0x20 1x40'}
      - {series: 'gpud_gpu_pcie_lanes{instance="box1",gpu="1"}', values: '16x20 8x60'}
      - {series: 'gpud_gpu_power_watts{instance="box1",gpu="1"}', values: '60x40 300x40'}
      - {series: 'gpud_gpu_power_limit_watts{instance="box1",gpu="1"}', values: '400x80'}
    alert_rule_test:
      - {alertname: GpuPcieNarrowed, eval_time: 40m}
      - alertname: GpuPcieNarrowed
        eval_time: 60m
        exp_alerts:
          - exp_labels: {severity: warning, instance: box1, gpu: '0'}
            exp_annotations: {summary: "Card 0 of box1 is down to 4 PCIe lanes."}
          - exp_labels: {severity: warning, instance: box1, gpu: '1'}
            exp_annotations: {summary: "Card 1 of box1 is down to 8 PCIe lanes."}
  - interval: 1m
    input_series:
      - {series: 'gpud_user_idle_seconds_total{instance="box1",user="a"}', values: '0+60x300'}
      - {series: 'gpud_user_longest_wait_seconds{instance="box1",user="b"}', values: '0x150 60+60x150'}
    alert_rule_test:
      - {alertname: GpuHeldIdleWhileOthersWait, eval_time: 150m}
      - alertname: GpuHeldIdleWhileOthersWait
        eval_time: 280m
        exp_alerts:
          - exp_labels: {severity: warning, instance: box1, user: a}
            exp_annotations: {summary: "a leaves cards of box1 idle while jobs wait."}
  - interval: 1m
    input_series:
      - {series: 'gpud_user_longest_wait_seconds{instance="box1",user="a"}', values: '345500+60x5'}
    alert_rule_test:
      - {alertname: GpudLongWait, eval_time: 1m}
      - alertname: GpudLongWait
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, instance: box1, user: a}
            exp_annotations: {summary: "A job of a has waited four days on box1."}
  - interval: 1m
    input_series:
      - {series: 'gpud_lab_database_up{instance="box1"}', values: '1 0x5'}
    alert_rule_test:
      - {alertname: GpudCutOffFromLab, eval_time: 2m}
      - alertname: GpudCutOffFromLab
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: critical, instance: box1}
            exp_annotations: {summary: "box1 cannot reach the lab's database and refuses submits: see `gpud status` there."}
  - interval: 1m
    input_series:
      - {series: 'gpud_pause_failed{instance="box1"}', values: '0x2 1x8'}
      - {series: 'gpud_loan_end_timestamp_seconds{instance="box1",gpu="0",user="a"}', values: '120x10'}
    alert_rule_test:
      - {alertname: GpudPauseFailed, eval_time: 2m}
      - alertname: GpudPauseFailed
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, instance: box1}
            exp_annotations: {summary: "A driver call to pause or resume a job failed on box1: see `gpud status`."}
      - {alertname: GpudLenderStaysPaused, eval_time: 6m}
      - alertname: GpudLenderStaysPaused
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: critical, instance: box1, gpu: '0', user: a}
            exp_annotations: {summary: "A paused job of a has not got card 0 of box1 back: see `gpud status`."}
  - interval: 1m
    input_series:
      - {series: 'gpud_disk_nearly_full{instance="box1",mountpoint="/home"}', values: '0 1x5'}
      - {series: 'gpud_job_log_growth_bytes_per_second{instance="box1",mountpoint="/home",job_id="7",user="a"}', values: '_ 9000x5'}
    alert_rule_test:
      - {alertname: GpudDiskNearlyFull, eval_time: 2m}
      - alertname: GpudDiskNearlyFull
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: warning, instance: box1, mountpoint: /home}
            exp_annotations: {summary: "The disk at /home on box1 is nearly full."}
      - {alertname: GpudLogFillsDisk, eval_time: 1m}
      - alertname: GpudLogFillsDisk
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, instance: box1, mountpoint: /home, job_id: '7', user: a}
            exp_annotations: {summary: "The log of job 7 of a is filling /home on box1."}
  # On box2 a call has failed, which has its own alert. On box3 moving was never on.
  - interval: 1m
    input_series:
      - {series: 'gpud_gpu_movable{instance="box1",gpu="0"}', values: '1x10 0x9 1x10 0x60'}
      - {series: 'gpud_gpu_movable{instance="box1",gpu="1"}', values: '1x10 0x9 1x10 0x60'}
      - {series: 'gpud_pause_failed{instance="box1"}', values: '0x90'}
      - {series: 'gpud_gpu_movable{instance="box2",gpu="0"}', values: '1x10 0x80'}
      - {series: 'gpud_pause_failed{instance="box2"}', values: '0x10 1x80'}
      - {series: 'gpud_gpu_movable{instance="box3",gpu="0"}', values: '0x90'}
    alert_rule_test:
      - {alertname: GpudMovingTurnedOff, eval_time: 20m}
      - {alertname: GpudMovingTurnedOff, eval_time: 50m}
      - alertname: GpudMovingTurnedOff
        eval_time: 70m
        exp_alerts:
          - exp_labels: {severity: warning, instance: box1}
            exp_annotations: {summary: "Jobs are no longer moved out to lend their cards on box1: see `sudo gpud doctor`."}
  - interval: 1m
    input_series:
      - {series: 'gpud_records_warning{instance="box1"}', values: '0 1x5 0x5'}
      - {series: 'gpud_login_fence_failed{instance="box1"}', values: '1 0 1x10'}
    alert_rule_test:
      - {alertname: GpudRecordsWarning, eval_time: 0m}
      - alertname: GpudRecordsWarning
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: critical, instance: box1}
            exp_annotations: {summary: "gpud on box1 found its records missing, damaged or restored: see `gpud status`."}
      - {alertname: GpudRecordsWarning, eval_time: 8m}
      - {alertname: GpudLoginFenceFailed, eval_time: 6m}
      - alertname: GpudLoginFenceFailed
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: warning, instance: box1}
            exp_annotations: {summary: "The fence around logins does not work on box1: see `sudo gpud doctor`."}
  - interval: 1m
    input_series:
      - {series: 'gpud_selftest_state{instance="box1",state="missing"}', values: '1x130 0x30'}
      - {series: 'gpud_selftest_state{instance="box1",state="failed"}', values: '0x130 1x30'}
      - {series: 'gpud_selftest_state{instance="box2",state="passed"}', values: '1x160'}
    alert_rule_test:
      - {alertname: GpudSelftestMissing, eval_time: 110m}
      - alertname: GpudSelftestMissing
        eval_time: 125m
        exp_alerts:
          - exp_labels: {severity: warning, instance: box1, state: missing}
            exp_annotations: {summary: "No selftest has run on the present driver of box1: run `sudo gpud selftest`."}
      - {alertname: GpudSelftestFailed, eval_time: 135m}
      - alertname: GpudSelftestFailed
        eval_time: 150m
        exp_alerts:
          - exp_labels: {severity: warning, instance: box1, state: failed}
            exp_annotations: {summary: "The selftest failed on box1: run `sudo gpud selftest` to see why."}
  # Each window begins after two hours. The one of box2 has an end, and no job is in its way.
  - interval: 1m
    input_series:
      - {series: 'gpud_maintenance_start_timestamp_seconds{instance="box1"}', values: '7200x400'}
      - {series: 'gpud_maintenance_overrunning_jobs{instance="box1"}', values: '2x200 0x200'}
      - {series: 'gpud_maintenance_start_timestamp_seconds{instance="box2"}', values: '7200x400'}
      - {series: 'gpud_maintenance_end_timestamp_seconds{instance="box2"}', values: '86400x400'}
      - {series: 'gpud_maintenance_overrunning_jobs{instance="box2"}', values: '0x400'}
    alert_rule_test:
      - {alertname: GpudJobsOverrunMaintenance, eval_time: 50m}
      - alertname: GpudJobsOverrunMaintenance
        eval_time: 70m
        exp_alerts:
          - exp_labels: {severity: warning, instance: box1}
            exp_annotations: {summary: "The maintenance of box1 is due, and may affect 2 of its jobs: see `gpud status`."}
      - {alertname: GpudJobsOverrunMaintenance, eval_time: 190m}
      - {alertname: GpudMaintenanceForgotten, eval_time: 300m}
      - alertname: GpudMaintenanceForgotten
        eval_time: 330m
        exp_alerts:
          - exp_labels: {severity: warning, instance: box1}
            exp_annotations: {summary: "Cards of box1 have been empty for maintenance for two hours: reboot it, or run `sudo gpud undrain --window`."}
  - interval: 1m
    input_series:
      - {series: 'gpud_job_failures_total{instance="box1",reason="supervisor_died"}', values: '0x10 1x90'}
      - {series: 'gpud_job_failures_total{instance="box1",reason="exit_code"}', values: '0+1x100'}
      - {series: 'gpud_job_failures_total{instance="box1",reason="out_of_memory"}', values: '0x10 2x90'}
      - {series: 'gpud_requeues_total{instance="box1",reason="out_of_memory"}', values: '0x30 1x70'}
    alert_rule_test:
      - {alertname: GpudJobsLost, eval_time: 10m}
      - alertname: GpudJobsLost
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, instance: box1, reason: supervisor_died}
            exp_annotations: {summary: "Jobs were lost on box1 (supervisor_died): see `gpud queue --all`."}
      - {alertname: GpudJobsLost, eval_time: 80m}
      - {alertname: GpudJobsRunOutOfMemory, eval_time: 25m}
      - alertname: GpudJobsRunOutOfMemory
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, instance: box1, reason: out_of_memory}
            exp_annotations: {summary: "Jobs on box1 ran out of host memory 3 times in an hour: `gpud show` says whether the job or the box did."}
      - {alertname: GpudJobsRunOutOfMemory, eval_time: 80m}
