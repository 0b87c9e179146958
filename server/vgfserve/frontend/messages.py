"""Between the protocol's data and the messages of `vgfserve.v1`."""

from collections.abc import Iterable
from contextlib import AbstractAsyncContextManager

from vgfclient.shared import DATA_TYPES, pb
from vgfserve.errors import InvalidRequestError
from vgfserve.frontend.control import Models, Upload
from vgfserve.protocol.control import File, Standing
from vgfserve.protocol.engine import Profile
from vgfserve.protocol.models import Executable, Method, Model
from vgfserve.protocol.tensors import Shapes, TensorSpec
from vgfserve.signatures import check_names, fits

_VALUE_FIELDS = {bool: "boolean", int: "integer", float: "real", str: "text"}


def describe_model(model: Model, standing: Standing | None = None) -> pb.Model:
    serving, pinned, unloaded = standing or Standing()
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
        serving=0 < serving == model.id.version,
        pinned=0 < pinned == model.id.version,
        unloaded=unloaded,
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


def describe_profile(profile: Profile) -> pb.ProfileModelResponse:
    kernels = [
        pb.KernelTime(
            name=kernel.name,
            path=kernel.path,
            gpu_us=kernel.gpu_seconds * 1e6,
            detail=kernel.detail,
            grid=kernel.grid,
        )
        for kernel in profile.kernels
    ]
    return pb.ProfileModelResponse(
        kernels=kernels, gpu_us=profile.gpu_seconds * 1e6, batch_size=profile.batch_size
    )


def read_shapes(inputs: Iterable[pb.Tensor], method: Method) -> Shapes:
    """An input that is left out has the shape that it declares, which must then be static."""
    given = {tensor.name: tuple(tensor.shape) for tensor in inputs}
    check_names(given, method.inputs, "input", InvalidRequestError, complete=False)
    shapes = tuple((spec.name, given.get(spec.name, spec.shape)) for spec in method.inputs)
    for spec, (name, shape) in zip(method.inputs, shapes, strict=True):
        if -1 in shape or not fits(shape, spec.shape):
            got = list(shape[:32]) if name in given else "none"
            raise InvalidRequestError(f"input {name!r} needs a shape that fits {list(spec.shape)}; got {got}")
    return shapes if any(-1 in spec.shape for spec in method.inputs) else ()


def start_upload(models: Models, files: pb.ModelFiles, name: str = "") -> AbstractAsyncContextManager[Upload]:
    modules = [(module.name, _file(module.file)) for module in files.modules]
    return models.uploading(_file(files.model), modules, name)


def _file(file: pb.File) -> File:
    return File(file.size_bytes, file.digest, file.attached)
