apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: vgf-serve
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: vgf-serve
  endpoints:
    - port: metrics
      interval: 15s
