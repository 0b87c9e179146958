# Scales on waiting requests. Busy time would mislead: batching keeps a device busy long before it is full.
# ../monitoring/prometheus-adapter.yaml provides the metric.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: vgf-serve
spec:
  scaleTargetRef:
    apiVersion: apps/v1
    kind: Deployment
    name: vgf-serve
  minReplicas: 2
  maxReplicas: 8
  metrics:
    - type: Pods
      pods:
        metric:
          name: vgf_queue_depth
        target:
          type: AverageValue
          averageValue: "16" # half of --max-batch-size
  behavior:
    scaleDown:
      stabilizationWindowSeconds: 600
      policies:
        - type: Pods
          value: 1
          periodSeconds: 120
