"""Between the protocol's data and the messages of `vgfserve.v1`."""

from contextlib import AbstractAsyncContextManager

from vgfclient.shared import DATA_TYPES, pb
from vgfserve.frontend.control import Models, Upload
from vgfserve.protocol.control import File
from vgfserve.protocol.models import Executable, Method, Model
from vgfserve.protocol.tensors import TensorSpec

_VALUE_FIELDS = {bool: "boolean", int: "integer", float: "real", str: "text"}


def describe_model(model: Model) -> pb.Model:
    description, run = model.description, model.run_method
    return pb.Model(
        digest=model.id.digest,
        name=model.id.name,
        version=model.id.version,
        inputs=map(_describe_tensor, run.inputs),
        outputs=map(_describe_tensor, run.outputs),
        executables=map(_describe_executable, run.executables),
        size_bytes=description.size,
        created=model.created,
        batchable=run.batchable,
        methods=[_describe_method(name, method) for name, method in description.own_methods.items()],
        state=map(_describe_tensor, description.state),
        metadata=[
            pb.Metadata(name=name, values=map(_describe_value, values))
            for name, values in description.metadata.items()
        ],
        warnings=description.warnings,
        precision=description.precision,
    )


def _describe_method(name: str, method: Method) -> pb.Method:
    return pb.Method(
        name=name,
        arguments=map(_describe_tensor, method.inputs),
        results=map(_describe_tensor, method.outputs),
        executables=map(_describe_executable, method.executables),
        batchable=method.batchable,
    )


def _describe_value(value: object) -> dict[str, object]:
    return {} if value is None else {_VALUE_FIELDS[type(value)]: value}


def _describe_executable(step: Executable) -> pb.Executable:
    kind = pb.Executable.KIND_GRAPH if step.is_graph else pb.Executable.KIND_COMPUTE
    return pb.Executable(name=step.name, kind=kind, push_constant_bytes=step.push_constant_bytes)


def _describe_tensor(spec: TensorSpec) -> pb.TensorSpec:
    known = None if spec.scale is None else pb.Quantization(scale=spec.scale, zero_point=spec.zero_point)
    return pb.TensorSpec(
        name=spec.name, data_type=DATA_TYPES[spec.dtype], shape=spec.shape, quantization=known
    )


def start_upload(models: Models, files: pb.ModelFiles, name: str = "") -> AbstractAsyncContextManager[Upload]:
    modules = [(module.name, _file(module.file)) for module in files.modules]
    return models.uploading(_file(files.model), modules, name)


def _file(file: pb.File) -> File:
    return File(file.size_bytes, file.digest, file.attached)
