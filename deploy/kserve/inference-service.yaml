# An example. The folder holds resnet.vgf, or resnet/1/model.vgf; clients ask for the model by that name.
apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: resnet
spec:
  predictor:
    model:
      modelFormat:
        name: vgf
      runtime: vgf-serve
      protocolVersion: v2
      storageUri: pvc://models/resnet
      # For gRPC in place of HTTP:
      # ports:
      #   - {name: h2c, containerPort: 9000, protocol: TCP}
