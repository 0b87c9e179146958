"""What a caller chooses about a build: a draft that may change, and the frozen value that is built from."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from types import MappingProxyType

from vgfserve.compiler import Options
from vgfserve.runtime._build.options import DataGraphBinary
from vgfserve.runtime._errors import InvalidWorkloadError, MissingModuleError, UsageError, expect
from vgfserve.runtime._workload.executables import Executable, ExecutableKind, Module, ModuleImplementation
from vgfserve.runtime._workload.model import Definition, Method, Storage
from vgfserve.runtime._workload.resources import Tiling
from vgfserve.vgf import Language

Tilings = Mapping[Storage, Tiling]  # a storage that is left out has its default


def tiling_of(storage: Storage, selected: Tilings) -> Tiling:
    return selected.get(storage, storage.tilings[0])


def tensor_tiling_of(storage: Storage, selected: Tilings) -> Tiling:
    """Tensors that no caller sees are linear, since they can then share memory without copies."""
    return tiling_of(storage, selected) if storage.is_public else Tiling.LINEAR


@dataclass
class Draft:
    """What one caller has bound and selected so far."""

    modules: dict[Module, ModuleImplementation] = field(default_factory=dict)
    binaries: dict[Executable, DataGraphBinary] = field(default_factory=dict)
    tilings: dict[Storage, Tiling] = field(default_factory=dict)

    def bind_module(self, module: Module, implementation: ModuleImplementation) -> None:
        expect(implementation, ModuleImplementation, "give a module's code as a ModuleImplementation")
        if module.kind is ExecutableKind.GRAPH and implementation.language is not Language.SPIRV:
            raise InvalidWorkloadError(
                f"module {module.name!r} is a graph, which must be SPIR-V and not source text"
            )
        if any(executable.module is module for executable in self.binaries):
            raise UsageError(
                f"module {module.name!r} already has a binary; bind a module or a binary, not both"
            )
        self.modules[module] = implementation


@dataclass(frozen=True)
class Choices:
    """Everything chosen that pipelines depend on. All variants of a compiled execution have the same."""

    modules: Mapping[Module, ModuleImplementation]
    binaries: Mapping[Executable, DataGraphBinary]
    tilings: Tilings  # of every storage that a graph binds; the others may differ between sessions
    compiler_options: Options

    @classmethod
    def freeze(
        cls, default: Definition | None, shared: Draft, own: Draft, compiler_options: Options
    ) -> "Choices":
        """A copy of both drafts, in which a session's `own` choices override the `shared` ones."""
        selected = shared.tilings | own.tilings
        # Only a driver's graphs depend on tiling, and an ExecuTorch program's methods have none.
        storages = default.storages if isinstance(default, Method) else ()
        return cls(
            MappingProxyType(shared.modules | own.modules),
            MappingProxyType(shared.binaries | own.binaries),
            MappingProxyType({each: tiling_of(each, selected) for each in storages if each.in_graph}),
            compiler_options,
        )

    def implementation(self, executable: Executable) -> ModuleImplementation:
        module = executable.module
        found = module.implementation or self.modules.get(module)
        if found is None:
            raise MissingModuleError(
                f"module {module.name!r} is a placeholder; "
                f"bind an implementation of it before running {executable}"
            )
        return found

    def check_complete(self, executables: Iterable[Executable]) -> None:
        for executable in executables:
            if executable not in self.binaries:
                self.implementation(executable)

    def check_serves(self, draft: Draft) -> None:
        """Refuse a session that cannot use pipelines built from these choices."""
        if not (
            all(self.modules.get(module) == code for module, code in draft.modules.items())
            and all(self.binaries.get(graph) == binary for graph, binary in draft.binaries.items())
        ):
            raise UsageError(
                "the shared pipelines were built from other modules or binaries; "
                "use another CompiledExecution"
            )
        for storage, tiling in self.tilings.items():
            if tiling_of(storage, draft.tilings) is not tiling:
                raise UsageError(
                    f"the shared pipelines were built with {tiling} tiling for {storage.members[0].name!r}; "
                    "select that tiling before configuring this session"
                )
