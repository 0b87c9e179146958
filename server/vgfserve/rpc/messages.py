"""Between the service's objects and the messages of `vgfserve.v1`."""

from vgfclient import _wire
from vgfclient._generated import workload_service_pb2 as pb
from vgfserve.runtime import ExecutableKind
from vgfserve.serving import Model, Service, TensorSpec
from vgfserve.serving.upload import File, Upload


def describe_model(model: Model, service: Service) -> pb.Model:
    return pb.Model(
        digest=model.digest,
        name=model.name,
        version=model.version,
        inputs=map(_describe_tensor, model.inputs),
        outputs=map(_describe_tensor, model.outputs),
        executables=[
            pb.Executable(
                name=step.name,
                kind=pb.Executable.KIND_GRAPH
                if step.kind is ExecutableKind.GRAPH
                else pb.Executable.KIND_COMPUTE,
                push_constant_bytes=step.push_constant_size,
            )
            for step in model.content.workload.executables
        ],
        size_bytes=model.size,
        created=model.created,
        batchable=service.batches(model),
    )


def _describe_tensor(spec: TensorSpec) -> pb.TensorSpec:
    known = None if spec.scale is None else pb.Quantization(scale=spec.scale, zero_point=spec.zero_point)
    return pb.TensorSpec(
        name=spec.name, data_type=_wire.DATA_TYPES[spec.dtype], shape=spec.shape, quantization=known
    )


def start_upload(service: Service, files: pb.ModelFiles, name: str = "") -> Upload:
    modules = [(module.name, _file(module.file)) for module in files.modules]
    return service.catalog.start_upload(_file(files.model), modules, name)


def _file(file: pb.File) -> File:
    return File(file.size_bytes, file.digest, file.attached)
