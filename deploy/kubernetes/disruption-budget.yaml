apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: vgf-serve
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: vgf-serve
