"""The runtime's own description of a model: constants, state, and named methods.

Importers build it, and building and executing read nothing else. It never changes.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from vgfserve.runtime._workload.executables import Executable, ExecutableKind, Module
from vgfserve.runtime._workload.resources import Resource, Shape, Tiling
from vgfserve.vgf import Format

FORWARD = "forward"  # the method that runs unless another is named


@dataclass(frozen=True, eq=False)
class Constant:
    format: Format
    shape: Shape
    data: memoryview = field(repr=False)  # borrowed from the importer's source; dense even if sparse
    sparsity_dimension: int | None = None  # the axis along which it is 2:4 sparse


@dataclass(frozen=True, eq=False)
class StateTensor:
    """A tensor that keeps its contents from one call to the next, and that all methods share."""

    name: str
    format: Format
    shape: Shape
    initial: Constant | None  # None is zeros


@dataclass(frozen=True, eq=False)
class Storage:
    """Resources that hold the same bytes: an alias group, or one resource under all its names."""

    members: tuple[Resource, ...]
    tilings: tuple[Tiling, ...]  # those that suit every member, the default first
    constant: Constant | None  # what it holds at the start of every run
    in_graph: bool  # whether a graph binds any member

    @property
    def is_public(self) -> bool:
        return any(member.index is not None for member in self.members)


@dataclass(frozen=True, eq=False)
class Method:
    """Steps, each a graph or a shader, that run in order and turn arguments into results."""

    name: str
    arguments: tuple[Resource, ...]
    results: tuple[Resource, ...]
    steps: tuple[Executable, ...]
    graph_constants: Mapping[Executable, Mapping[int, Constant]]  # by the ids that each graph's code uses
    storages: tuple[Storage, ...]  # of every resource, intermediates included
    synonyms: Mapping[Resource, Resource]  # from a further name of a resource to the one that steps bind

    @cached_property
    def storage_of(self) -> Mapping[Resource, Storage]:
        return {member: storage for storage in self.storages for member in storage.members}

    @property
    def public(self) -> tuple[Resource, ...]:
        """The arguments and results, each once, in the order of their indices."""
        return tuple(sorted({*self.arguments, *self.results}, key=lambda resource: resource.index or 0))

    @property
    def graph_only(self) -> bool:
        return all(step.kind is ExecutableKind.GRAPH for step in self.steps)

    @property
    def dynamic(self) -> bool:
        return any(-1 in resource.shape for resource in self.arguments)

    def is_batchable(self, backend: str) -> bool:
        """Only our own kernels have a request axis, and neither aliases nor bound constants gain one."""
        return (
            backend == "compute"
            and self.graph_only
            and all(
                storage.constant is None and sum(each not in self.synonyms for each in storage.members) == 1
                for storage in self.storages
            )
        )


@dataclass(frozen=True, eq=False)
class Model:
    modules: tuple[Module, ...]
    constants: tuple[Constant, ...]
    state: tuple[StateTensor, ...]
    methods: Mapping[str, Method]
