"""A workload's metadata, and the checks of a request against it."""

import mmap
import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import Any, Self, TypeVar

import numpy as np

from vgfserve import pte, signatures, vgf
from vgfserve.compiler import Budget
from vgfserve.runtime._errors import (
    InvalidInputError,
    UnsupportedError,
    UsageError,
    WorkloadError,
    expect,
    translating,
)
from vgfserve.runtime._workload.descriptions import GraphConstant, ResourceDescription
from vgfserve.runtime._workload.executables import Executable, Module, ModuleImplementation
from vgfserve.runtime._workload.model import FORWARD, Definition, Method, Model, Signature, StateTensor
from vgfserve.runtime._workload.program_importer import import_program
from vgfserve.runtime._workload.resources import Resource, Shape
from vgfserve.runtime._workload.standalone import import_graph, import_shader
from vgfserve.runtime._workload.vgf_importer import import_vgf

Payload = bytes | bytearray | memoryview
PushConstants = Mapping[str, Payload] | Mapping[int, Payload] | Mapping[str | int, Payload]
Named = TypeVar("Named", Resource, Executable, Module)


class Workload:
    """What to run. It touches no device and never changes, so threads and contexts may share it."""

    def __init__(self, model: Model) -> None:
        """Use one of the `from_` methods."""
        self._model = model
        default = model.default
        self.resources: tuple[Resource, ...] = default.public if default else ()
        self.inputs: tuple[Resource, ...] = default.arguments if default else ()
        self.outputs: tuple[Resource, ...] = default.results if default else ()
        self.modules: tuple[Module, ...] = model.modules
        self.placeholder_modules = tuple(module for module in self.modules if module.is_placeholder)
        self.graph_only = default is None or default.graph_only
        self.dynamic = default is not None and default.dynamic

    @property
    def executables(self) -> tuple[Executable, ...]:
        """The steps of `run`. A whole program's `forward` is lowered to find them, which may fail."""
        default = self._model.default
        return default.lower(Budget()).steps if default else ()

    @property
    def methods(self) -> Mapping[str, Signature]:
        """What `Session.call` can call. Anything but an ExecuTorch program has only "forward"."""
        return MappingProxyType(self._model.interface.methods)

    @property
    def state(self) -> tuple[StateTensor, ...]:
        return self._model.interface.state

    @property
    def metadata(self) -> Mapping[str, tuple[Any, ...]]:
        """The results of an ExecuTorch program's methods that only return constants."""
        return MappingProxyType(self._model.interface.metadata)

    @classmethod
    def from_vgf(cls, source: str | os.PathLike[str] | Payload | mmap.mmap) -> Self:
        """From a VGF or an ExecuTorch program. Memory is borrowed, and must not change."""
        if isinstance(source, str | os.PathLike):
            source = Path(source).read_bytes()
        data = memoryview(source).cast("B").toreadonly()
        with translating():
            return cls(import_program(data) if pte.is_pte(data) else import_vgf(vgf.read_vgf(data)))

    @classmethod
    def from_compute_shader(
        cls,
        module: ModuleImplementation | None,
        resources: Sequence[ResourceDescription],
        dispatch: Sequence[int],
        *,
        name: str = "shader",
        entry_point: str = "main",
        push_constant_ranges: Sequence[vgf.PushConstantRange] = (),
    ) -> Self:
        """One dispatch of one shader. With no `module`, it is a placeholder for a session to bind."""
        return cls(import_shader(name, entry_point, module, resources, dispatch, push_constant_ranges))

    @classmethod
    def from_data_graph(
        cls,
        module: ModuleImplementation | None,
        resources: Sequence[ResourceDescription],
        constants: Sequence[GraphConstant] = (),
        *,
        name: str = "graph",
        entry_point: str = "main",
    ) -> Self:
        """One graph. With no `module`, a session must bind a module or a binary."""
        return cls(import_graph(name, entry_point, module, resources, constants))

    def resource(self, key: Resource | str | int) -> Resource:
        """A public resource, by name or index."""
        return _find(self.resources, key, "public resource", UsageError)

    def executable(self, key: Executable | str | int) -> Executable:
        return _find(self.executables, key, "executable", UsageError)

    def placeholder_module(self, key: Module | str | int) -> Module:
        """By name, or by position in `placeholder_modules`."""
        return _find(self.placeholder_modules, key, "placeholder module", InvalidInputError)

    def check_inputs(self, inputs: Mapping[str, signatures.Typed]) -> tuple[int | None, dict[str, Shape]]:
        """The length of the extra leading axis, if there is one, and each input's shape without it."""
        return signatures.check_inputs(inputs, definition_of(self, None).arguments, InvalidInputError)

    def check_push_constants(self, payloads: PushConstants | None) -> dict[int, bytes]:
        """The payloads by executable index, once every executable has one of the size that it needs."""
        return checked_push_constants(definition_of(self, None), payloads)


def model_of(workload: Workload) -> Model:
    return workload._model


def definition_of(workload: Workload, method: str | None) -> Definition:
    """With no name, what `run` runs, which the workload's `inputs` and `outputs` describe."""
    if method:
        return method_named(workload, method)
    if default := workload._model.default:
        return default
    raise InvalidInputError(f"the workload has no {FORWARD!r} to run; `call` can run {_listed(workload)}")


def method_named(workload: Workload, name: str) -> Definition:
    expect(name, str, "give a method by its name")
    interface = workload._model.interface
    if name in interface.methods:
        return interface.methods[name]
    if interface.unreadable:
        raise UnsupportedError(f"only `run` can run this file, since {interface.unreadable}")
    raise InvalidInputError(f"the workload has no method {name[:80]!r}; it has {_listed(workload)}")


def _listed(workload: Workload) -> str:
    return ", ".join(map(repr, workload.methods)) or "none"


def checked_push_constants(definition: Definition, payloads: PushConstants | None) -> dict[int, bytes]:
    expect(payloads, Mapping | None, "give the push constants as a dict of bytes by executable")
    if not isinstance(definition, Method):
        if payloads:
            raise InvalidInputError("the methods of an ExecuTorch program take no push constants")
        return {}
    found: dict[int, bytes] = {}
    for key, payload in (payloads or {}).items():
        executable = _find(definition.steps, key, "executable", InvalidInputError)
        if executable.index in found:
            raise InvalidInputError(f"push constants for {executable} are given twice")
        found[executable.index] = checked_payload(executable, payload)
    for executable in definition.steps:
        if executable.index not in found:
            checked_payload(executable, b"")
    return {index: payload for index, payload in found.items() if payload}


def checked_payload(executable: Executable, payload: Payload) -> bytes:
    try:
        data = memoryview(payload).tobytes()  # bytes(4) would be four zeros
    except TypeError:
        raise InvalidInputError(
            f"push constants for {executable} must be bytes, not {type(payload).__name__}; use struct.pack"
        ) from None
    if len(data) != executable.push_constant_size:
        raise InvalidInputError(
            f"{executable} takes {executable.push_constant_size} bytes of push constants, counting from "
            f"offset 0, but was given {len(data)}"
        )
    return data


def check_names(names: Collection[str], resources: Sequence[Resource], side: str, *, complete: bool) -> None:
    signatures.check_names(names, resources, side, InvalidInputError, complete=complete)


def _find(items: Sequence[Named], key: Named | str | int, what: str, error: type[WorkloadError]) -> Named:
    if isinstance(key, str):
        matches = [item for item in items if item.name == key]
    elif isinstance(key, int | np.integer):
        matches = list(items[key : key + 1]) if key >= 0 else []
    elif key in items:
        return key
    else:
        raise UsageError(f"{getattr(key, 'name', key)!r} is not one of this workload's {what}s")
    if len(matches) > 1:
        raise error(f"{len(matches)} {what}s are named {key!r}; give an index instead")
    if not matches:
        names = ", ".join(repr(item.name) for item in items)
        raise error(f"there is no {what} {key!r}; the workload has {names or 'none'}")
    return matches[0]
