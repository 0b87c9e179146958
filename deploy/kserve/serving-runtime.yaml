apiVersion: serving.kserve.io/v1alpha1
kind: ServingRuntime
metadata:
  name: vgf-serve
spec:
  annotations:
    prometheus.kserve.io/port: "9464"
    prometheus.kserve.io/path: /metrics
  supportedModelFormats:
    - name: vgf
      autoSelect: true
  protocolVersions: [v2, grpc-v2]
  containers:
    - name: kserve-container
      image: vgf-serve:0.1.0 # where you pushed it
      args:
        - serve
        - --device=gpu
        - --front-ends=2 # the port stays open while one is replaced
        - --http-listen=0.0.0.0:8080 # where KServe sends requests, unless an InferenceService names a port
        - --listen=0.0.0.0:9000
        - --models=/mnt/models
        - --uploads=none
        - --allow-unauthenticated # KServe's gateway or mesh controls access
      readinessProbe: # on the metrics port, so that it holds for either protocol
        httpGet:
          port: 9464
          path: /ready
      resources:
        requests:
          cpu: "2"
          memory: 4Gi
        limits:
          cpu: "4"
          memory: 12Gi
          nvidia.com/gpu: "1"
      securityContext:
        runAsNonRoot: true
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities:
          drop: [ALL]
      volumeMounts:
        - name: store
          mountPath: /var/lib/vgf-serve
        - name: cache
          mountPath: /var/cache/vgf-serve
        - name: tmp
          mountPath: /tmp
  volumes:
    - name: store
      emptyDir: {}
    - name: cache
      emptyDir: {}
    - name: tmp
      emptyDir: {}
