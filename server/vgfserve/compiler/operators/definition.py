"""The columns of the operator table."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property

from vgfserve.compiler.ir import Node, Shape
from vgfserve.compiler.operators import rules
from vgfserve.compiler.operators.attributes import PART, Attribute
from vgfserve.compiler.operators.types import Signatures


class Family(Enum):
    """How an operator reads its operands, which decides how it fuses and what kernel it gets."""

    LEAF = auto()  # already in memory
    COMPOSITE = auto()  # a pass rewrites it into other operators
    ELEMENTWISE = auto()
    VIEW = auto()  # each element is a copy of another
    WINDOW = auto()  # each element combines a few neighbours
    REDUCTION = auto()  # along the attribute `axis`, whose size becomes 1
    CONTRACTION = auto()
    SCATTER = auto()


class Trait(Enum):
    """What sets an operator apart within its family."""

    VARIADIC = auto()  # it takes any number of operands, all of one type and alike in their role
    LOOKS_UP = auto()  # elementwise in its first operand only; the others are tables
    CONVERTS = auto()  # it changes its first operand's type, cheaply enough to be done twice
    ADJUSTS_SUMS = auto()  # it may stand between a sum and its narrowing, as a bias does
    READS_ONCE = auto()  # a view that uses no element twice
    KEEPS_NEIGHBOURS = auto()  # a view that moves nothing along the axes whose size it keeps
    KEEPS_ORDER = auto()  # a view that leaves every element at its row-major offset
    IN_SLOT = auto()  # a version of the state tensor `index`, which lies in each request's slot
    SLIDES = auto()  # a window that loops over the taps of its attribute `kernel`
    IDEMPOTENT = auto()  # a reduction that a repeated element does not change


@dataclass(frozen=True)
class Operator:
    name: str
    tosa: int | None  # the instruction's number in TOSA.001000.1, if it is one
    family: Family
    types: Signatures
    attributes: tuple[Attribute, ...] = ()
    # The result's shape for one request. It raises if the operands or attributes do not fit.
    shape: Callable[[Node], Shape] = rules.broadcast
    traits: Collection[Trait] = ()
    # The first of the operands, such as zero points, that TOSA gives as vectors whatever the data's rank.
    parameters: int | None = None
    neutral: int | None = None  # the element that leaves a reduction unchanged
    lowered_types: Signatures = frozenset()  # further signatures, which only passes may use
    results: int = 1  # each is a node of its own, and has the attribute `part` if there are several
    motion: int | None = None  # the instruction's number in Arm.MotionEngine.100, if it is one

    @cached_property
    def operand_count(self) -> int | None:
        """None if it is variadic."""
        return None if Trait.VARIADIC in self.traits else max(map(len, self.types), default=1) - 1

    @cached_property
    def node_attributes(self) -> dict[str, Attribute]:
        """Exactly the attributes that each of its nodes has."""
        return {each.name: each for each in self.attributes + (PART,) * (self.results > 1)}
