"""The contents of an ExecuTorch program. Within a method, a value is known by its index in `values`."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Tensor:
    scalar_type: int  # the number of PyTorch's ScalarType
    sizes: tuple[int, ...]
    dim_order: tuple[int, ...]  # its dimensions as they lie in memory, outermost first


@dataclass(frozen=True)
class OtherValue:
    """A value of a kind that is not read, such as a list or a string."""

    kind: int


Value = Tensor | bool | int | float | OtherValue | None


@dataclass(frozen=True)
class Delegate:
    """A part of a method that another back end runs."""

    backend: str
    data: memoryview = field(repr=False)  # a view of the file, not a copy


@dataclass(frozen=True)
class KernelCall:
    operator: str  # with its overload, such as "aten::add.out"
    arguments: tuple[int, ...]  # the operator's own, and then its results once more


@dataclass(frozen=True)
class DelegateCall:
    delegate: Delegate
    arguments: tuple[int, ...]  # the inputs, and then the outputs


@dataclass(frozen=True)
class ControlFlow:
    """A jump, the move that joins two branches, or an instruction of an unknown kind."""


Instruction = KernelCall | DelegateCall | ControlFlow


@dataclass(frozen=True)
class Method:
    name: str
    values: tuple[Value, ...]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    instructions: tuple[Instruction, ...]  # in order, without those that only free memory
    delegates: tuple[Delegate, ...]


@dataclass(frozen=True)
class Program:
    methods: tuple[Method, ...]
