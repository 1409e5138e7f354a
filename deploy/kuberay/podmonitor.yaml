apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: fedray
  # kube-prometheus-stack reads only monitors that carry the name of its Helm release.
  labels: {release: prometheus}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: fedray}
  podMetricsEndpoints:
    - {port: fedray-metrics, interval: 5s}
