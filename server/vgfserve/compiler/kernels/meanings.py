"""The three forms in which a file of kernels/operators/ can say what an operator computes."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple, TypeVar

from vgfserve.compiler.element_types import FP32
from vgfserve.compiler.ir import Node
from vgfserve.compiler.kernels.context import KernelContext
from vgfserve.compiler.kernels.elements import Lanes
from vgfserve.compiler.kernels.index import Point
from vgfserve.spirv.values import Value

Points = Sequence[Point]
Read = Callable[[Node, Points], Lanes]
Compute = Callable[[KernelContext, Read, Node, Points], Lanes]
Element = Callable[..., Value]  # takes the node, then one value for each of its inputs
State = tuple[Value, ...]  # of a reduction: a value, and perhaps its position in the row

_Element = TypeVar("_Element", bound=Element)


class Reducer(NamedTuple):
    initial: Callable[[Node], float]
    combine: Callable[[Node, State, State], State]  # may be applied in any order
    finish: Callable[[Node, State], Value] = lambda _, state: state[0]
    tracks_position: bool = False


COMPUTES: dict[str, Compute] = {}
REDUCERS: dict[str, Reducer] = {}
APPROXIMATIONS: dict[str, Element] = {}  # for relaxed nodes; these take only the operands


def _as_computed(node: Node) -> Node:
    return replace(node, dtype=FP32) if node.is_relaxed else node


def at_points(operator: str) -> Callable[[Compute], Compute]:
    """For views, windows and look-ups: a function that reads its operands wherever it needs to."""

    def register(compute: Compute) -> Compute:
        assert operator not in COMPUTES, f"{operator} has two meanings"
        COMPUTES[operator] = compute
        return compute

    return register


def elementwise(operator: str) -> Callable[[_Element], _Element]:
    """A function of one element of each operand."""

    def register(element: _Element) -> _Element:
        @at_points(operator)
        def compute(_: KernelContext, read: Read, node: Node, points: Points) -> Lanes:
            operands = [read(operand, points).values for operand in node.inputs]
            shorter = APPROXIMATIONS.get(operator) if node.is_relaxed else None
            return Lanes(node.dtype, list(map(shorter or partial(element, _as_computed(node)), *operands)))

        return element

    return register


def reduction(operator: str, reducer: Reducer) -> None:
    assert operator not in REDUCERS, f"{operator} has two meanings"
    REDUCERS[operator] = reducer._replace(
        finish=lambda node, state: reducer.finish(_as_computed(node), state)
    )
