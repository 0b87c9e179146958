# All replicas share one store. Its file system must support hard links and locks, as NFSv4 and CephFS do.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: vgf-serve-store
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests:
      storage: 80Gi # above --max-store-bytes, for uploads in progress
