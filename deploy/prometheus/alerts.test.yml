# promtool test rules alerts.test.yml
rule_files: [alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'fedray_round{run="stuck"}', values: 0+1x5 5x40}
      - {series: 'fedray_round{run="moving"}', values: 0+1x45}
      - {series: 'fedray_round{run="done"}', values: 9x45}
      - {series: 'fedray_run_status{run="stuck", status="running"}', values: 1x45}
      - {series: 'fedray_run_status{run="moving", status="running"}', values: 1x45}
      - {series: 'fedray_run_status{run="done", status="running"}', values: 0x45}
    alert_rule_test:
      - {eval_time: 30m, alertname: FedrayRunStalled, exp_alerts: []}
      - eval_time: 40m
        alertname: FedrayRunStalled
        exp_alerts:
          - exp_labels: {run: stuck, severity: warning}
            exp_annotations: {summary: stuck has ended no round in half an hour}

  - interval: 1m
    input_series:
      - {series: 'fedray_run_status{run="blown", status="diverged"}', values: 0 0 1 stale}
      - {series: 'fedray_run_status{run="sound", status="diverged"}', values: 0x30}
    alert_rule_test:
      - {eval_time: 1m, alertname: FedrayRunDiverged, exp_alerts: []}
      - eval_time: 20m
        alertname: FedrayRunDiverged
        exp_alerts:
          - exp_labels: {run: blown, severity: warning}
            exp_annotations: {summary: blown has diverged}

  - interval: 1m
    input_series:
      - {series: 'fedray_backdoor_accuracy{run="planted"}', values: 0x5 0.1+0.1x5}
      - {series: 'fedray_backdoor_accuracy{run="fading"}', values: 1-0.05x11}
    alert_rule_test:
      - {eval_time: 6m, alertname: FedrayBackdoorRising, exp_alerts: []}
      - eval_time: 10m
        alertname: FedrayBackdoorRising
        exp_alerts:
          - exp_labels: {run: planted, severity: critical}
            exp_annotations: {summary: Backdoor accuracy in planted rose by over 20 points}
