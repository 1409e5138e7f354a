apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: fedray
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: fedray}
  podMetricsEndpoints:
    - {port: fedray-metrics, interval: 5s}
