"""Models as clients know them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from vgfserve.protocol.tensors import TensorSpec

FORWARD = "forward"


class Executable(NamedTuple):
    name: str
    is_graph: bool = True
    push_constant_bytes: int = 0

    def __str__(self) -> str:
        return f"{'graph' if self.is_graph else 'shader'} {self.name!r}"


class Method(NamedTuple):
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    executables: tuple[Executable, ...]


@dataclass(frozen=True)
class Description:
    """What a model's files take and give, whatever their name."""

    digest: str
    size: int  # of the file and its bound modules
    methods: Mapping[str, Method]
    batchable: bool  # whether requests share dispatches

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


@dataclass(frozen=True)
class Model:
    id: ModelId
    created: float  # seconds since 1970
    description: Description

    @property
    def forward(self) -> Method:
        return self.description.methods[FORWARD]
