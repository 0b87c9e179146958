"""The shape of a function that computes an operator from other points of its operands."""

from collections.abc import Callable, Sequence

from vgfserve.compiler.ir import Node
from vgfserve.compiler.kernels.context import KernelContext
from vgfserve.compiler.kernels.elements import Lanes
from vgfserve.compiler.kernels.index import Point

Points = Sequence[Point]
Read = Callable[[Node, Points], Lanes]
Compute = Callable[[KernelContext, Read, Node, Points], Lanes]
