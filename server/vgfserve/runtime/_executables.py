"""The steps of a workload, and the code that they run."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Self

import numpy as np

from vgfserve.runtime._errors import InvalidWorkloadError
from vgfserve.runtime._resources import Access, Resource
from vgfserve.spirv.glslang import can_compile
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

    `specialization` gives specialisation constants by id. A Python int, float or bool takes four bytes;
    use a NumPy scalar for any other width. `defines` are preprocessor macros for source code.
    """

    language: Language
    code: bytes | memoryview | str = field(repr=False)
    specialization: Mapping[int, bool | int | float | np.generic] = field(default_factory=dict)
    defines: Mapping[str, str] = field(default_factory=dict)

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


def spirv_of(implementation: ModuleImplementation) -> bytes:
    code = implementation.code
    if isinstance(code, str) or len(code) % 4 or bytes(code[:4]) != _SPIRV_MAGIC:
        raise InvalidWorkloadError("the module's code is not SPIR-V")
    return bytes(code)


def specialization_of(implementation: ModuleImplementation) -> tuple[tuple[int, bytes], ...]:
    return tuple((key, _encode(value)) for key, value in sorted(implementation.specialization.items()))


def _encode(value: bool | int | float | np.generic) -> bytes:
    if isinstance(value, np.generic) and not isinstance(value, np.bool_):
        return value.tobytes()
    if isinstance(value, float):
        return np.float32(value).tobytes()
    if not -(1 << 31) <= int(value) < 1 << 32:
        raise InvalidWorkloadError(f"the specialisation constant {value} needs 64 bits; pass a NumPy scalar")
    return np.uint32(int(value) % (1 << 32)).tobytes()
