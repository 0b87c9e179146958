"""How each reduction starts, and how it combines two partial results."""

import operator
from collections.abc import Callable
from functools import partial

from vgfserve.compiler.ir import Node
from vgfserve.compiler.kernels.accumulate import extreme_identity
from vgfserve.compiler.kernels.meanings import Reducer, State, reduction
from vgfserve.compiler.kernels.operators.elementwise import equal, greater, maximum, minimum, narrow
from vgfserve.compiler.kernels.wide import at_any_width
from vgfserve.compiler.operators.attributes import IGNORE_NAN
from vgfserve.spirv.values import Value

_LEAST, _GREATEST = partial(extreme_identity, largest=True), partial(extreme_identity, largest=False)


def _arithmetic(initial: int, function: Callable[[Value, Value], Value]) -> Reducer:
    """Floats accumulate in fp32, and are rounded once."""
    return Reducer(
        lambda _: initial,
        lambda _, a, b: (at_any_width(function)(a[0], b[0]),),
        lambda node, state: narrow(node.dtype, state[0]),
    )


def _argmax(node: Node, first: State, second: State) -> State:
    """The larger value, or of equal ones the earlier."""
    (a, a_position), (b, b_position) = first, second
    wins, ties = greater(a, b), equal(a, b)
    if node.inputs[0].dtype.is_float:
        loser, winner = (b, a) if node["nan_mode"] == IGNORE_NAN else (a, b)
        wins, ties = wins | (loser.is_nan() & ~winner.is_nan()), ties | (a.is_nan() & b.is_nan())
    wins |= ties & (a_position < b_position)
    return wins.select(a, b), wins.select(a_position, b_position)


reduction("REDUCE_ALL", _arithmetic(1, operator.and_))
reduction("REDUCE_ANY", _arithmetic(0, operator.or_))
reduction("REDUCE_ARGMAX", Reducer(_LEAST, _argmax, lambda _, state: state[1], tracks_position=True))
reduction("REDUCE_MAX", Reducer(_LEAST, lambda node, a, b: (maximum(node, a[0], b[0]),)))
reduction("REDUCE_MIN", Reducer(_GREATEST, lambda node, a, b: (minimum(node, a[0], b[0]),)))
reduction("REDUCE_PRODUCT", _arithmetic(1, operator.mul))
reduction("REDUCE_SUM", _arithmetic(0, operator.add))
