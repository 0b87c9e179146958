apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - store.yaml
  - deployment.yaml
  - service.yaml
  - disruption-budget.yaml
  - autoscaler.yaml # needs prometheus-adapter
  - service-monitor.yaml # needs the Prometheus Operator
images:
  - name: vgf-serve
    newName: vgf-serve # where you pushed it
    newTag: 0.1.0
