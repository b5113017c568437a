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
