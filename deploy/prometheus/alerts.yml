groups:
  - name: fedray
    rules:
      - alert: FedrayRunStalled
        expr: >-
          changes(fedray_round[15m]) == 0
          and on (run, instance) fedray_run_status{status="running"} == 1
        # Raise both durations if one round takes longer than this.
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.run }} has ended no round in half an hour"}

      # It looks back an hour, as the exporter exits when its run ends.
      - alert: FedrayRunDiverged
        expr: max by (run) (last_over_time(fedray_run_status{status="diverged"}[1h])) == 1
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.run }} has diverged"}

      - alert: FedrayBackdoorRising
        expr: >-
          fedray_backdoor_accuracy - min_over_time(fedray_backdoor_accuracy[10m]) > 0.2
        labels: {severity: critical}
        annotations: {summary: "Backdoor accuracy in {{ $labels.run }} rose by over 20 points"}
