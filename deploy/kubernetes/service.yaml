# Headless, so that a client sees every replica and balances its streams itself.
# Behind a cluster IP, all of a client's streams would share one connection to one replica.
apiVersion: v1
kind: Service
metadata:
  name: vgf-serve
  labels:
    app.kubernetes.io/name: vgf-serve
spec:
  clusterIP: None
  selector:
    app.kubernetes.io/name: vgf-serve
  ports:
    - name: grpc
      port: 50051
      appProtocol: kubernetes.io/h2c
    - name: http
      port: 8000
      appProtocol: http
    - name: metrics
      port: 9464
