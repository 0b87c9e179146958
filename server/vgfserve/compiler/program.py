"""The compiler's result: kernels, the order to dispatch them in, and the memory that they use."""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import StrEnum

from vgfserve.compiler.target import WIDEST_ACCESS


def slot_bytes(byte_size: int) -> int:
    """How far apart the slots of a state tensor lie. No two share a word, and wide loads stay aligned."""
    return byte_size + -byte_size % WIDEST_ACCESS


class Space(StrEnum):
    """Which list a binding's `index` counts in."""

    INPUT = "input"
    OUTPUT = "output"
    CONSTANT = "constant"
    SCRATCH = "scratch"
    STATE = "state"  # `Options.slots` dense tensors, `slot_bytes` apart; counted among all of the model's
    SLOTS = "slots"  # the only one holds an int32 for each request: its slot


@dataclass(frozen=True)
class Binding:
    """A byte range of one buffer. The offset is a multiple of the target's binding alignment."""

    space: Space
    index: int
    offset: int
    size: int
    writes: bool


@dataclass(frozen=True)
class Kernel:
    """A compute shader with entry point "main", storage buffers 0 to n-1 in set 0, and no push constants."""

    spirv: bytes
    binding_count: int
    subgroup_size: int | None  # if set, the pipeline must require this size, and full subgroups


@dataclass(frozen=True)
class Dispatch:
    name: str
    path: str  # such as "cooperative-matrix", "vector" or "map"
    detail: str  # shapes and tiling, for people
    operators: tuple[str, ...]
    kernel: int
    grid: tuple[int, int, int]
    bindings: tuple[Binding, ...]
    barrier: bool  # whether it must wait for the dispatches before it; never set on the first
    work: int  # of one workgroup, at most; see work.py


@dataclass(frozen=True)
class Constant:
    """Packed weights. Programs for other batch sizes or shapes share those with the same digest."""

    digest: str
    size: int  # a multiple of four
    # This may have to pack them or read the disk, so call it only for those that the device lacks.
    read: Callable[[], bytes | memoryview] = field(compare=False, repr=False)


@dataclass(frozen=True)
class Program:
    """Runs `batch` requests at once. Each input and output buffer holds its tensors back to back.

    Kernels move whole words, so the sizes of inputs and outputs are rounded up to four bytes.
    Scratch buffers need no initial contents, and belong to one execution at a time.
    Each request reads and writes the state in its own slot. Only padding requests may share a slot.
    """

    batch: int
    kernels: tuple[Kernel, ...]
    dispatches: tuple[Dispatch, ...]
    constants: tuple[Constant, ...]
    scratch_sizes: tuple[int, ...]
    input_sizes: tuple[int, ...]
    output_sizes: tuple[int, ...]
    output_shapes: tuple[tuple[int, ...], ...]  # of one request
