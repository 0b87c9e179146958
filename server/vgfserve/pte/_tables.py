"""The contents of an ExecuTorch program. Within a method, a value is known by its index in `values`."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Tensor:
    scalar_type: int  # the number of PyTorch's ScalarType
    sizes: tuple[int, ...]
    dim_order: tuple[int, ...]  # its dimensions as they lie in memory, outermost first
    # Its planned arena and offset. A view has the address of the tensor that it shows.
    address: tuple[int, int] | None = None
    # The file from the first byte of a constant, or of state's initial value. Other data may follow.
    data: memoryview | None = field(default=None, repr=False)
    name: str = ""  # of the module's buffer or parameter, if the export kept it
    is_dynamic: bool = False  # `sizes` are then upper bounds
    is_external: bool = False  # its data is in another file


@dataclass(frozen=True)
class TensorList:
    items: tuple[int | None, ...]


@dataclass(frozen=True)
class OtherValue:
    """A value of an unknown kind."""

    kind: int


Number = bool | int | float
Value = Tensor | TensorList | Number | tuple[Number, ...] | str | OtherValue | None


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
    # How many values the Python method returns, or 0 if the file does not say. `outputs` may hold more: it
    # starts with the arguments that the method changes.
    result_count: int = 0


@dataclass(frozen=True)
class Program:
    methods: tuple[Method, ...]
    data: memoryview = field(repr=False)  # the whole file
