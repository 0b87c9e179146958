"""No kernel has complex numbers, so within a method each complex64 tensor is a pair of fp32 ones.

The node that joins a pair never reaches a graph: only the lowerings chosen here may read it.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from vgfserve.compiler.aten.registry import LOWERINGS, Call, Lowering, Results
from vgfserve.compiler.aten.tensor import Operand, Tensor, empty, full
from vgfserve.compiler.aten.types import COMPLEX64, Declared
from vgfserve.compiler.element_types import FP32
from vgfserve.compiler.ir import Node, derived_constant

_Function = TypeVar("_Function", bound=Callable[..., Results])

_COMPLEX_LOWERINGS: dict[str, Lowering] = {}

# These move or add up the elements of their first argument, so their usual lowerings serve for each part.
_PART_BY_PART = {
    *(f"aten::{name}_copy.out" for name in ("alias", "detach", "lift_fresh", "view", "unsqueeze", "expand")),
    *(f"aten::{name}.out" for name in ("permute_copy", "clone", "cat", "stack", "flip", "roll", "repeat")),
    *(f"aten::{name}.out" for name in ("neg", "index_select", "split_with_sizes_copy")),
    "aten::index.Tensor_out",
    "aten::select_copy.int_out",
    "aten::slice_copy.Tensor_out",
    "aten::squeeze_copy.dim_out",
    "aten::squeeze_copy.dims_out",
    "aten::sum.IntList_out",
    "aten::transpose_copy.int_out",
    "dim_order_ops::_clone_dim_order.out",
    "dim_order_ops::_to_dim_order_copy.out",
}


class Parts(NamedTuple):
    real: Tensor
    imaginary: Tensor


def join(real: Tensor, imaginary: Tensor) -> Tensor:
    if real.shape != imaginary.shape:
        raise ValueError(f"{real} and {imaginary} are not the parts of one tensor")
    parts = real.to(FP32).node, imaginary.to(FP32).node
    return Tensor(Node("COMPLEX", COMPLEX64, real.node.shape, parts), real.shape)


def split(x: Operand) -> Parts:
    """Real operands are welcome too."""
    x = x if isinstance(x, Tensor) else full((), x, FP32)
    if not x.size:
        return Parts(empty(FP32, x.shape), empty(FP32, x.shape))
    if x.dtype is not COMPLEX64:
        return Parts(x.to(FP32), full(x.shape, 0, FP32))
    node = x.node
    while node.operator == "RESHAPE":
        node = node.inputs[0]
    if node.is_constant:
        parts = tuple(derived_constant(f.__name__, f, FP32, node.shape, node) for f in (np.real, np.imag))
    else:  # a node with no parts stands in for the result of an operator that was refused
        parts = node.inputs or (replace(node, dtype=FP32),) * 2
    return Parts(*(Tensor.of(part).reshape(*x.shape) for part in parts))


def complex_lowering(*operators: str) -> Callable[[_Function], _Function]:
    """As `lowering`, for the calls that have a complex argument or result."""

    def register(function: _Function) -> _Function:
        _COMPLEX_LOWERINGS.update(dict.fromkeys(operators, Lowering(function)))
        return function

    return register


def is_complex(value: Any) -> bool:
    if isinstance(value, tuple | list):
        return any(map(is_complex, value))
    return isinstance(value, Tensor | Declared) and value.dtype is COMPLEX64


def lower_complex(call: Call, arguments: Sequence[Any]) -> Sequence[Tensor | None]:
    if call.operator in _COMPLEX_LOWERINGS:
        return _COMPLEX_LOWERINGS[call.operator].apply(call, arguments)
    if call.operator not in _PART_BY_PART or is_complex(arguments[1:]) or not is_complex(call.results):
        raise call.refuse("it does not run on complex numbers; work on torch.view_as_real of them")

    def part(value: Any, side: int) -> Any:
        if isinstance(value, tuple):
            return tuple(part(item, side) for item in value)
        return split(value)[side] if isinstance(value, Tensor) else value

    real_call = replace(call, results=tuple(Declared(FP32, type.shape) for type in call.results))
    usual, (first, *others) = LOWERINGS[call.operator], arguments
    sides = [usual.apply(real_call, [part(first, side), *others]) for side in range(2)]
    return [join(a, b) if a and b else None for a, b in zip(*sides, strict=True)]
