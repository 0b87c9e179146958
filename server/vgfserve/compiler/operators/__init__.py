"""The IR's operators. `table.py` declares each one, and the other files hold what its rows are made of."""

from vgfserve.compiler.ir import Node
from vgfserve.compiler.operators.definition import Family, Operator, Trait
from vgfserve.compiler.operators.table import OPERATORS

__all__ = ["OPERATORS", "Family", "Operator", "Trait", "family", "has_trait"]


def family(node: Node) -> Family:
    return OPERATORS[node.operator].family


def has_trait(node: Node, trait: Trait) -> bool:
    return trait in OPERATORS[node.operator].traits
