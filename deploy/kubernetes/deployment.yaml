# One replica a GPU. The autoscaler sets their number.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: vgf-serve
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: vgf-serve
  strategy:
    rollingUpdate: # there may be no spare GPU for an extra replica
      maxSurge: 0
      maxUnavailable: 1
  template:
    metadata:
      labels:
        app.kubernetes.io/name: vgf-serve
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false # the Service's name would add VGF_SERVE_* variables
      terminationGracePeriodSeconds: 35 # above --drain-seconds
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      tolerations:
        - key: nvidia.com/gpu
          operator: Exists
          effect: NoSchedule
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: vgf-serve
      containers:
        - name: vgf-serve
          image: vgf-serve
          args:
            - serve
            - --device=gpu
            - --run-token-file=/etc/vgf-serve/run
            - --manage-token-file=/etc/vgf-serve/manage
          ports:
            - name: grpc
              containerPort: 50051
            - name: metrics
              containerPort: 9464
          resources:
            requests:
              cpu: "2"
              memory: 4Gi
            limits:
              memory: 12Gi
              nvidia.com/gpu: 1
          startupProbe:
            grpc:
              port: 50051
              service: liveness
            periodSeconds: 2
            failureThreshold: 60
          readinessProbe:
            grpc:
              port: 50051
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            grpc:
              port: 50051
              service: liveness
            periodSeconds: 10
            timeoutSeconds: 5
          securityContext:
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
            - name: tokens
              mountPath: /etc/vgf-serve
              readOnly: true
      volumes:
        - name: store
          persistentVolumeClaim:
            claimName: vgf-serve-store
        - name: cache
          emptyDir: {}
        - name: tmp
          emptyDir: {}
        - name: tokens
          secret:
            secretName: vgf-serve-tokens
