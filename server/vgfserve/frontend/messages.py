"""Between the protocol's data and the messages of `vgfserve.v1`."""

from contextlib import AbstractContextManager

from vgfclient.shared import DATA_TYPES, pb
from vgfserve.protocol.control import File, Models, Upload
from vgfserve.protocol.models import Model
from vgfserve.protocol.tensors import TensorSpec


def describe_model(model: Model) -> pb.Model:
    return pb.Model(
        digest=model.id.digest,
        name=model.id.name,
        version=model.id.version,
        inputs=map(_describe_tensor, model.run_method.inputs),
        outputs=map(_describe_tensor, model.run_method.outputs),
        executables=[
            pb.Executable(
                name=step.name,
                kind=pb.Executable.KIND_GRAPH if step.is_graph else pb.Executable.KIND_COMPUTE,
                push_constant_bytes=step.push_constant_bytes,
            )
            for step in model.run_method.executables
        ],
        size_bytes=model.description.size,
        created=model.created,
        batchable=model.run_method.batchable,
    )


def _describe_tensor(spec: TensorSpec) -> pb.TensorSpec:
    known = None if spec.scale is None else pb.Quantization(scale=spec.scale, zero_point=spec.zero_point)
    return pb.TensorSpec(
        name=spec.name, data_type=DATA_TYPES[spec.dtype], shape=spec.shape, quantization=known
    )


async def start_upload(
    models: Models, files: pb.ModelFiles, name: str = ""
) -> AbstractContextManager[Upload]:
    modules = [(module.name, _file(module.file)) for module in files.modules]
    return await models.uploading(_file(files.model), modules, name)


def _file(file: pb.File) -> File:
    return File(file.size_bytes, file.digest, file.attached)
