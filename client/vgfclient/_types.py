"""What the client returns, and how each is read from its message."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, NamedTuple

import numpy as np

from ._generated import workload_service_pb2 as pb
from ._wire import DTYPES, Array


@dataclass(frozen=True)
class Quantization:
    """real = (stored - zero_point) * scale"""

    scale: float
    zero_point: int


@dataclass(frozen=True)
class TensorSpec:
    """An input or output. `shape` has no batch axis, and -1 is a dynamic dimension."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    quantization: Quantization | None


@dataclass(frozen=True)
class Executable:
    """One step of a model. `kind` is "graph" or "compute"."""

    name: str
    kind: str
    push_constant_bytes: int


@dataclass(frozen=True)
class Method:
    """What `call` takes and gives: in PyTorch's order, shapes and types, or for a VGF in the file's."""

    name: str
    arguments: tuple[TensorSpec, ...]
    results: tuple[TensorSpec, ...]
    executables: tuple[Executable, ...]
    batchable: bool


@dataclass(frozen=True)
class Model:
    """One version of a model on a server. An unnamed one has the name "" and version 0.

    `inputs` and `outputs` are for `run` and `stream`, and `methods` for `call`. `state` is what a sequence
    keeps. `metadata` holds the results of a program's methods that only return constants. `precision` is
    "strict", "default" or "fast", or "" if the server's driver decides or the server is too old to say.

    `serving` says that the bare name meant this version when the server answered, `pinned` that the name was
    pinned to it, and `unloaded` that the replica did not serve the name. Equality ignores them.
    """

    digest: str
    name: str
    version: int
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    executables: tuple[Executable, ...]
    size_bytes: int
    created: datetime
    batchable: bool
    methods: dict[str, Method] = field(default_factory=dict, hash=False)
    state: tuple[TensorSpec, ...] = ()
    metadata: dict[str, tuple[Any, ...]] = field(default_factory=dict, hash=False)
    warnings: tuple[str, ...] = field(default=(), compare=False)
    precision: str = ""
    serving: bool = field(default=False, compare=False)
    pinned: bool = field(default=False, compare=False)
    unloaded: bool = field(default=False, compare=False)

    def __str__(self) -> str:
        """The reference to exactly this version."""
        return f"{self.name}:{self.version}" if self.name else self.digest


@dataclass(frozen=True)
class BrokenModel:
    """A version that the server cannot serve. Version 0 stands for the name as a whole."""

    name: str
    version: int
    reason: str


@dataclass(frozen=True)
class Device:
    """`type` is "discrete", "integrated", "virtual", "cpu" or "other"."""

    name: str
    type: str
    driver: str
    vulkan_version: str
    memory_bytes: int
    cooperative_matrix: bool


@dataclass(frozen=True)
class ServerInfo:
    """`uploads` is "all", "graphs" or "none"; `limits` is keyed by the option that sets each."""

    version: str
    device: Device
    backend: str
    uploads: str
    limits: dict[str, float]
    precision: str = ""  # that of every model


@dataclass(frozen=True)
class KernelTime:
    """One dispatch. `path` is the kind of kernel that the compiler chose, and `grid` counts workgroups."""

    name: str
    path: str
    gpu_seconds: float
    detail: str
    grid: tuple[int, ...]


@dataclass(frozen=True)
class Profile:
    """Where one batch spends its time on the device. `kernels` are in the order in which they run."""

    kernels: tuple[KernelTime, ...]
    gpu_seconds: float
    batch_size: int


class Timings(NamedTuple):
    """Where a request spent its time in the server, and how many rows shared its batch."""

    queue_seconds: float
    gpu_seconds: float
    total_seconds: float
    batch_size: int


class Outputs(dict[str, Array]):
    """One request's arrays by name. They belong to the caller."""

    timings: Timings


class Results(tuple[Array, ...]):
    """One call's arrays in order. They belong to the caller."""

    timings: Timings


def read_timings(timings: pb.Timings) -> Timings:
    return Timings(timings.queue_us / 1e6, timings.gpu_us / 1e6, timings.total_us / 1e6, timings.batch_size)


def _read_spec(spec: pb.TensorSpec) -> TensorSpec:
    quantization = Quantization(spec.quantization.scale, spec.quantization.zero_point)
    known = spec.HasField("quantization")
    return TensorSpec(spec.name, DTYPES[spec.data_type], tuple(spec.shape), quantization if known else None)


def _read_executable(executable: pb.Executable) -> Executable:
    kind = "graph" if executable.kind == pb.Executable.KIND_GRAPH else "compute"
    return Executable(executable.name, kind, executable.push_constant_bytes)


def _read_method(method: pb.Method) -> Method:
    arguments, results = (tuple(map(_read_spec, side)) for side in (method.arguments, method.results))
    executables = tuple(map(_read_executable, method.executables))
    return Method(method.name, arguments, results, executables, method.batchable)


def _read_value(value: pb.Metadata.Value) -> Any:
    kind = value.WhichOneof("kind")
    return kind and getattr(value, kind)


def read_model(model: pb.Model) -> Model:
    return Model(
        digest=model.digest,
        name=model.name,
        version=model.version,
        inputs=tuple(map(_read_spec, model.inputs)),
        outputs=tuple(map(_read_spec, model.outputs)),
        executables=tuple(map(_read_executable, model.executables)),
        size_bytes=model.size_bytes,
        created=datetime.fromtimestamp(model.created, UTC),
        batchable=model.batchable,
        methods={method.name: _read_method(method) for method in model.methods},
        state=tuple(map(_read_spec, model.state)),
        metadata={entry.name: tuple(map(_read_value, entry.values)) for entry in model.metadata},
        warnings=tuple(model.warnings),
        precision=model.precision,
        serving=model.serving,
        pinned=model.pinned,
        unloaded=model.unloaded,
    )


def read_profile(profile: pb.ProfileModelResponse) -> Profile:
    kernels = tuple(
        KernelTime(kernel.name, kernel.path, kernel.gpu_us / 1e6, kernel.detail, tuple(kernel.grid))
        for kernel in profile.kernels
    )
    return Profile(kernels, profile.gpu_us / 1e6, profile.batch_size)


def read_server_info(info: pb.GetServerInfoResponse) -> ServerInfo:
    device = Device(**{name: getattr(info.device, name) for name in Device.__dataclass_fields__})
    limits = dict(sorted(info.limits.items()))
    return ServerInfo(info.version, device, info.backend, info.uploads, limits, info.precision)
