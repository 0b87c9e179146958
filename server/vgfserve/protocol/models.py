"""Models as clients know them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from vgfserve.errors import InvalidRequestError
from vgfserve.protocol.tensors import TensorSpec

FORWARD = "forward"
# What `run`, `stream` and KServe use. It is a VGF's own interface, or that of an ExecuTorch program's only
# delegate where the program reads as a VGF. Otherwise it is `forward`, or absent if there is no `forward`.
RUN = ""


class Executable(NamedTuple):
    name: str
    is_graph: bool = True
    push_constant_bytes: int = 0

    def __str__(self) -> str:
        return f"{'graph' if self.is_graph else 'shader'} {self.name!r}"


class Method(NamedTuple):
    """Clients give the inputs of any method but RUN by position. An ExecuTorch program's are in PyTorch's
    order, under the names input_<i> and output_<i>. A VGF's `forward` has the file's names and order.
    """

    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    executables: tuple[Executable, ...]
    batchable: bool = False  # whether requests share dispatches


_NO_METHOD = Method((), (), ())


@dataclass(frozen=True)
class Description:
    """What a model's files take and give, whatever their name."""

    digest: str
    size: int  # of the file and its bound modules
    methods: Mapping[str, Method]  # the model's own, and RUN
    state: tuple[TensorSpec, ...] = ()  # what a sequence keeps from call to call; all methods share it
    metadata: Mapping[str, tuple[bool | int | float | str | None, ...]] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()  # for whoever uploads it
    precision: str = ""  # that of the engine's `Device`

    @property
    def own_methods(self) -> dict[str, Method]:
        """Those that clients call by name."""
        return {name: method for name, method in self.methods.items() if name != RUN}

    def method(self, name: str) -> Method:
        if name in self.methods:
            return self.methods[name]
        known = ", ".join(map(repr, self.own_methods)) or "none"
        if RUN in self.methods and not self.own_methods:  # the program around its VGF cannot be read
            raise InvalidRequestError(f"the model has no methods, so use `run`: {'; '.join(self.warnings)}")
        if name == RUN:
            raise InvalidRequestError(f"the model has no {FORWARD!r} to run; use `call` with one of {known}")
        raise InvalidRequestError(f"the model has no method {name[:80]!r}; it has {known}")

    @property
    def has_shaders(self) -> bool:
        return any(not step.is_graph for method in self.methods.values() for step in method.executables)


class ModelId(NamedTuple):
    """An unnamed model has an empty name and version 0."""

    name: str
    version: int
    digest: str

    def __str__(self) -> str:
        return f"{self.name}:{self.version}" if self.name else self.digest


class Config(NamedTuple):
    """What a `config.pbtxt` and label files say of one version, once checked against its description."""

    method: str = RUN  # whose tensors the fields below are about: RUN or FORWARD
    inputs: tuple[str, ...] = ()  # a name for each of its inputs, in its order. Empty: their own
    outputs: tuple[str, ...] = ()
    max_batch_size: int | None = None  # None if not set. With 0, KServe's shapes have no batch axis
    first_axis_is_batch: bool = False  # a tensor's leading 1, or -1, is the batch axis of KServe's shapes
    default_priority: int = 0
    labels: Mapping[str, tuple[str, ...]] = {}  # by the method's own name of an output; "" for any other


@dataclass(frozen=True)
class Model:
    id: ModelId
    created: float  # seconds since 1970
    description: Description
    config: Config = field(default_factory=Config)

    @property
    def run_method(self) -> Method:
        """For describing the model: where `run` has nothing to run, it takes and gives nothing."""
        return self.description.methods.get(RUN, _NO_METHOD)
