"""The runtime's own description of a model: constants, state, and named methods.

Importers build it, and building and executing read nothing else. It never changes, but the costly parts of
an ExecuTorch program are filled in when they are first needed.
"""

import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vgfserve.compiler import Budget
from vgfserve.runtime._workload.executables import Executable, ExecutableKind, Module
from vgfserve.runtime._workload.resources import Resource, Shape, Tiling
from vgfserve.vgf import Format

FORWARD = "forward"  # the method that is called unless another is named


@dataclass(frozen=True, eq=False)
class Constant:
    format: Format
    shape: Shape
    data: memoryview = field(repr=False)  # borrowed from the importer's source; dense even if sparse
    sparsity_dimension: int | None = None  # the axis along which it is 2:4 sparse


@dataclass(frozen=True, eq=False)
class StateTensor:
    """A tensor that keeps its contents from one call of a sequence to the next. All methods share it."""

    name: str
    dtype: np.dtype[Any]
    shape: Shape
    initial: NDArray[Any] | None = field(repr=False)  # None is zeros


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
class Signature:
    """What a method takes and gives, in order."""

    name: str
    arguments: tuple[Resource, ...]
    results: tuple[Resource, ...]


@dataclass(frozen=True, eq=False)
class Definition(Signature):
    """What is known of a method without any costly work."""

    @property
    def public(self) -> tuple[Resource, ...]:
        """The arguments and results, each once, in the order of their indices."""
        return tuple(sorted({*self.arguments, *self.results}, key=lambda resource: resource.index or 0))

    @cached_property
    def dynamic(self) -> bool:
        return any(-1 in resource.shape for resource in self.arguments)

    @property
    def graph_only(self) -> bool:
        raise NotImplementedError

    def is_batchable(self, backend: str) -> bool:
        raise NotImplementedError

    def lower(self, budget: Budget) -> "Method":
        """The method with its steps. Every call gives the same object."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class Method(Definition):
    """Steps, each a graph or a shader, that run in order and turn arguments into results."""

    steps: tuple[Executable, ...]
    graph_constants: Mapping[Executable, Mapping[int, Constant]]  # by the ids that each graph's code uses
    storages: tuple[Storage, ...]  # of every resource, intermediates included
    synonyms: Mapping[Resource, Resource]  # from a further name of a resource to the one that steps bind
    # Each of these resources holds one int32 a row: 0, or n if the row failed with the nth message.
    checks: Mapping[Resource, tuple[str, ...]] = field(default_factory=dict)
    uses_state: bool = False

    @cached_property
    def storage_of(self) -> Mapping[Resource, Storage]:
        return {member: storage for storage in self.storages for member in storage.members}

    @property
    def graph_only(self) -> bool:
        return all(step.kind is ExecutableKind.GRAPH for step in self.steps)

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

    def lower(self, budget: Budget) -> "Method":
        return self


@dataclass(frozen=True, eq=False)
class ProgramMethod(Definition):
    """A method of an ExecuTorch program. Thread-safe.

    It is lowered once, so that all who compile it share its graphs, and the digests of their weights.
    """

    is_one_graph: bool
    shaders: tuple[str, ...]  # the names of those in its delegates
    make_steps: Callable[[Budget], Method] = field(repr=False)
    _lowered: dict[int | None, Method] = field(default_factory=dict, init=False, repr=False)
    _lock: threading.Lock = field(default_factory=threading.Lock, init=False, repr=False)

    @property
    def graph_only(self) -> bool:
        return not self.shaders

    def is_batchable(self, backend: str) -> bool:
        return backend == "compute" and self.is_one_graph

    def lower(self, budget: Budget) -> Method:
        # Only lowering counts operators, so it is repeated for a limit that the method has not yet met.
        limit = budget.max_operators
        with self._lock:
            if limit not in self._lowered:
                first = next(iter(self._lowered.values()), None)
                made = first if first and limit is None else self.make_steps(budget)
                self._lowered[limit] = first or made
            return self._lowered[limit]


class Interface(NamedTuple):
    """What `call` sees of a model."""

    methods: Mapping[str, Definition]
    state: tuple[StateTensor, ...] = ()
    metadata: Mapping[str, tuple[Any, ...]] = {}
    warnings: tuple[str, ...] = ()
    unreadable: str = ""  # why a file that `run` takes has no methods
    contradiction: str = ""  # where `run` differs from the exported function


@dataclass(frozen=True, eq=False)
class Model:
    modules: tuple[Module, ...]
    constants: tuple[Constant, ...]
    default: Definition | None  # what `run` runs
    read_interface: Callable[[], Interface] | None = field(default=None, repr=False)
    _lock: threading.Lock = field(default_factory=threading.Lock, init=False, repr=False)
    _interface: list[Interface] = field(default_factory=list, init=False, repr=False)

    @property
    def interface(self) -> Interface:
        """With no `read_interface`, the default method is the only one."""
        with self._lock:
            if not self._interface:
                own = {FORWARD: self.default} if self.default else {}
                self._interface.append(self.read_interface() if self.read_interface else Interface(own))
            return self._interface[0]
