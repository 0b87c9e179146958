"""What the back ends have in common: each turns an executable into a stage."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from vgfserve.compiler.options import Budget
from vgfserve.gpu.api import Handle
from vgfserve.gpu.commands import Launch
from vgfserve.gpu.device import Device, Scope
from vgfserve.gpu.memory import Memory, Span
from vgfserve.gpu.pipelines import Bindable, BlobCache, Slot
from vgfserve.runtime._build.options import SessionOptions
from vgfserve.runtime._build.plan import Step
from vgfserve.runtime._errors import UnsupportedError
from vgfserve.runtime._workload.executables import Executable
from vgfserve.runtime._workload.resources import Resource, Shape

Shapes = Mapping[Resource, Shape]


@dataclass(frozen=True)
class BuildContext:
    """What a stage builds its pipelines with. They belong to `scope`."""

    scope: Scope
    options: SessionOptions
    cache: Handle | BlobCache | None
    budget: Budget


@dataclass
class ExecutionMemory:
    """What one execution gives its stages, and the memory in which they will report statistics."""

    scope: Scope
    places: Mapping[Resource, Bindable]
    scratch: Sequence[Span]
    state: Sequence[Span] = ()  # one slab's, for each of the model's state tensors
    slots: Sequence[Span] = ()  # with state, one span of each row's slot number
    statistics: dict[int, list[Memory]] = field(default_factory=dict)


class StepAccess(Protocol):
    """The resources that a step's code reads and writes."""

    @property
    def executable(self) -> Executable: ...
    @property
    def reads(self) -> Sequence[Resource]: ...
    @property
    def writes(self) -> Sequence[Resource]: ...


class Stage(StepAccess, Protocol):
    """Creating one only checks and plans. `build` takes device resources; then any number of executions
    may ask for `launches`, one for each of the `steps`."""

    steps: Sequence[Step]
    scratch_sizes: Sequence[int]

    def build(self, context: BuildContext) -> None: ...
    def launches(self, memory: ExecutionMemory) -> list[Launch]: ...


def slots_of(executable: Executable) -> dict[Slot, Resource]:
    return {(binding.set, binding.binding): binding.resource for binding in executable.bindings}


def check_slots(device: Device, executable: Executable) -> None:
    """Drivers size their tables by the highest set and binding."""
    sets, bindings = device.physical.limits.maxBoundDescriptorSets, 1 << 16
    for number, binding in slots_of(executable):
        if not (0 <= number < sets and 0 <= binding < bindings):
            raise UnsupportedError(
                f"{executable} uses set {number}, binding {binding}; "
                f"the limits are {sets} sets and {bindings} bindings"
            )
