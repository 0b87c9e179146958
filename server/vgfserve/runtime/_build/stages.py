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
from vgfserve.runtime._errors import MissingModuleError, UnsupportedError
from vgfserve.runtime._workload.executables import Executable, Module, ModuleImplementation
from vgfserve.runtime._build.options import DataGraphBinary, SessionOptions
from vgfserve.runtime._build.plan import Step
from vgfserve.runtime._workload.resources import Resource, Shape, Tiling
from vgfserve.runtime._workload.structure import Storage

Shapes = Mapping[Resource, Shape]


@dataclass
class Choices:
    """What a session binds and selects before it is configured."""

    modules: dict[Module, ModuleImplementation] = field(default_factory=dict)
    binaries: dict[Executable, DataGraphBinary] = field(default_factory=dict)
    tilings: dict[Storage, Tiling] = field(default_factory=dict)

    def implementation(self, executable: Executable) -> ModuleImplementation:
        module = executable.module
        found = module.implementation or self.modules.get(module)
        if found is None:
            raise MissingModuleError(
                f"module {module.name!r} is a placeholder; "
                f"bind an implementation of it before running {executable}"
            )
        return found

    def check_complete(self, executables: Sequence[Executable]) -> None:
        for executable in executables:
            if executable not in self.binaries:
                self.implementation(executable)

    def tiling(self, storage: Storage) -> Tiling:
        return self.tilings.get(storage, storage.tilings[0])

    def tensor_tiling(self, storage: Storage) -> Tiling:
        """Tensors that no caller sees are linear, since they can then share memory without copies."""
        return self.tiling(storage) if storage.is_public else Tiling.LINEAR


@dataclass(frozen=True)
class Workshop:
    """What a stage builds its pipelines with. They belong to `scope`."""

    scope: Scope
    options: SessionOptions
    cache: Handle | BlobCache | None
    budget: Budget


@dataclass
class Setting:
    """What one execution gives its stages, and the memory in which they will report statistics."""

    scope: Scope
    places: Mapping[Resource, Bindable]
    scratch: Sequence[Span]
    statistics: dict[int, list[Memory]] = field(default_factory=dict)


class Stage(Protocol):
    """Creating one only checks and plans. `build` takes device resources; then any number of executions
    may ask for `launches`, one for each of the `steps`."""

    executable: Executable
    reads: Sequence[Resource]
    writes: Sequence[Resource]
    steps: Sequence[Step]
    scratch_sizes: Sequence[int]

    def build(self, workshop: Workshop) -> None: ...
    def launches(self, setting: Setting) -> list[Launch]: ...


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
