"""Sorts the operators that remain after the passes by how they read their operands."""

from enum import Enum, auto

from vgfserve.compiler.ir import Node
from vgfserve.compiler.tosa.instructions import NEAREST


class Family(Enum):
    LEAF = auto()  # already in memory
    ELEMENTWISE = auto()
    VIEW = auto()  # each element is a copy of another
    WINDOW = auto()  # each element combines a few neighbours
    REDUCTION = auto()
    CONTRACTION = auto()
    SCATTER = auto()


_FAMILIES = {
    operator: family
    for family, operators in {
        Family.LEAF: "INPUT CONSTANT",
        Family.VIEW: "CONCAT GATHER PAD RESHAPE REVERSE SLICE TILE TRANSPOSE",
        Family.WINDOW: "DEPTHWISE MAX_POOL2D SUM_POOL RESIZE",
        Family.REDUCTION: "ARGMAX REDUCE_ALL REDUCE_ANY REDUCE_MAX REDUCE_MIN REDUCE_PRODUCT REDUCE_SUM",
        Family.CONTRACTION: "CONTRACT",
        Family.SCATTER: "SCATTER",
    }.items()
    for operator in operators.split()
}


def family(node: Node) -> Family:
    if node.operator == "RESIZE" and node["mode"] == NEAREST:
        return Family.VIEW
    return _FAMILIES.get(node.operator, Family.ELEMENTWISE)
