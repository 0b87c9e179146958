"""The steps of a workload, and the code that they run."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Self

from vgfserve.compiler import GraphModule
from vgfserve.runtime._errors import InvalidWorkloadError, UsageError, expect
from vgfserve.runtime._workload.resources import Access, Resource
from vgfserve.spirv.glslang import can_compile, compile_shader
from vgfserve.spirv.specialization import Scalar, specialize
from vgfserve.vgf import Language, PushConstantRange

_SPIRV_MAGIC = b"\x03\x02\x23\x07"
_GLSL_VERSION = re.compile(rb"#\s*version\s+\d")


class Feature(StrEnum):
    """Abilities that depend on what is installed."""

    GLSL_MODULES = "GLSL modules"
    HLSL_MODULES = "HLSL modules"


def supports(feature: Feature) -> bool:
    return can_compile(Language.GLSL if Feature(feature) is Feature.GLSL_MODULES else Language.HLSL)


class ExecutableKind(StrEnum):
    GRAPH = "graph"
    COMPUTE = "compute"


@dataclass(frozen=True)
class ModuleImplementation:
    """The code of a module: SPIR-V, or for a compute module also GLSL or HLSL source.

    `specialization` gives specialisation constants by id; each is converted to the type that the module
    declares. `defines` are preprocessor macros for source code.
    """

    language: Language
    code: bytes | memoryview | str = field(repr=False)
    specialization: Mapping[int, Scalar] = field(default_factory=dict)
    defines: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        expect(self.language, Language, "give the language as a vgfserve.vgf.Language")
        if isinstance(self.code, os.PathLike):
            raise UsageError("give the code itself, or read its file with ModuleImplementation.from_file")

    @classmethod
    def from_bytes(cls, data: bytes | memoryview) -> Self:
        """SPIR-V if it starts with that magic number, GLSL if it has a #version line, and otherwise HLSL."""
        code = bytes(data)
        if code.startswith(_SPIRV_MAGIC):
            return cls(Language.SPIRV, code)
        return cls(Language.GLSL if _GLSL_VERSION.search(code) else Language.HLSL, code)

    @classmethod
    def from_file(cls, path: str | os.PathLike[str]) -> Self:
        return cls.from_bytes(Path(path).read_bytes())


@dataclass(frozen=True, eq=False)
class Module:
    index: int
    name: str
    kind: ExecutableKind
    entry_point: str
    implementation: ModuleImplementation | None

    @property
    def is_placeholder(self) -> bool:
        return self.implementation is None


@dataclass(frozen=True, eq=False)
class LoweredModule(Module):
    """A graph that was made from an ExecuTorch program's operators and delegates. It has no SPIR-V."""

    graph: GraphModule = field(repr=False)

    @property
    def is_placeholder(self) -> bool:
        return False


@dataclass(frozen=True)
class DescriptorBinding:
    set: int
    binding: int
    resource: Resource
    access: Access


@dataclass(frozen=True, eq=False)
class Executable:
    """One graph, or one dispatch of a compute shader."""

    index: int
    name: str
    kind: ExecutableKind
    module: Module
    bindings: tuple[DescriptorBinding, ...]
    dispatch: tuple[int, int, int]
    push_constant_ranges: tuple[PushConstantRange, ...]

    @property
    def push_constant_size(self) -> int:
        """The size of its payload, which includes any gap before the first range."""
        return max((pushed.offset + pushed.size for pushed in self.push_constant_ranges), default=0)

    def __str__(self) -> str:
        return f"{'graph' if self.kind is ExecutableKind.GRAPH else 'shader'} {self.name!r}"


def spirv_of(executable: Executable, implementation: ModuleImplementation) -> bytes:
    """The code, compiled if it is source, with its specialisation constants set."""
    code, language = implementation.code, implementation.language
    if language is not Language.SPIRV:
        if executable.kind is ExecutableKind.GRAPH:
            raise InvalidWorkloadError(f"{executable} must be SPIR-V, not {language.name} source")
        code = compile_shader(code, language, executable.module.entry_point, defines=implementation.defines)
    elif isinstance(code, str):
        raise InvalidWorkloadError(f"the code of {executable} is text, not SPIR-V; assemble it first")
    return specialize(code, implementation.specialization)
