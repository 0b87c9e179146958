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
      terminationGracePeriodSeconds: 35 # --drain-seconds, and time for the server's processes to end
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
            # With no CPU limit, the default would follow the node's size and not the request.
            # With two, the port stays open while one is replaced.
            - --front-ends=2
            - --run-token-file=/etc/vgf-serve/run
            - --manage-token-file=/etc/vgf-serve/manage
          ports:
            - name: grpc
              containerPort: 50051
            - name: http
              containerPort: 8000
            - name: metrics
              containerPort: 9464
          resources:
            requests:
              cpu: "2"
              memory: 4Gi
            limits:
              memory: 12Gi # for all the server's processes; under cgroup v2, exceeding it kills them all
              nvidia.com/gpu: 1
          # The metrics port needs no token or certificate, and opens before the devices and the models do.
          readinessProbe: # an engine that is replaced within a few seconds leaves the pod ready
            httpGet:
              port: metrics
              path: /ready
            periodSeconds: 2
            timeoutSeconds: 3
            failureThreshold: 3
          livenessProbe: # the supervisor itself replaces an engine or a front end that hangs
            httpGet:
              port: metrics
              path: /live
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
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
