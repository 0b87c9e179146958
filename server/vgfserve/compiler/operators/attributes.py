"""The attributes that operators have, and how the request axis changes each."""

from collections.abc import Callable, Container
from dataclasses import dataclass
from enum import Enum
from typing import Any, NamedTuple

PROPAGATE_NAN, IGNORE_NAN = 1, 2
NEAREST, BILINEAR = 1, 2
SINGLE_ROUND, INEXACT_ROUND, DOUBLE_ROUND = 1, 2, 3
RASTER, SPIRAL = 0, 1


class Kind(Enum):
    INTEGER = "an integer"
    NUMBER = "a number"
    LIST = "a tuple of integers"
    TEXT = "a string"

    def admits(self, value: object) -> bool:
        if self is Kind.LIST:
            return isinstance(value, tuple) and all(isinstance(each, int) for each in value)
        return isinstance(value, str if self is Kind.TEXT else int if self is Kind.INTEGER else int | float)


class Batching(NamedTuple):
    """What happens to a value when every tensor gets a new first axis, and how to undo that."""

    add: Callable[[Any, int], Any]  # also takes the length of the node's new axis
    remove: Callable[[Any], Any]


def prefixed(*first: int) -> Batching:
    """For a list with values for each axis. `first` leaves the request axis as it is."""
    return Batching(lambda values, _: (*first, *values), lambda values: values[len(first) :])


UNCHANGED = Batching(lambda value, _: value, lambda value: value)
AXIS_NUMBER = Batching(lambda axis, _: axis + 1, lambda axis: axis - 1)
AXIS_ORDER = Batching(
    lambda axes, _: (0, *(axis + 1 for axis in axes)), lambda axes: tuple(axis - 1 for axis in axes[1:])
)
SIZES = Batching(lambda sizes, requests: (requests, *sizes), lambda sizes: sizes[1:])


@dataclass(frozen=True)
class Attribute:
    name: str
    kind: Kind = Kind.INTEGER
    batching: Batching = UNCHANGED
    choices: Container[Any] | None = None
    after: int = 0  # how many tensors come before it among a TOSA instruction's operands


AXIS = Attribute("axis", batching=AXIS_NUMBER)
PERMS = Attribute("perms", Kind.LIST, AXIS_ORDER)
PADDING = Attribute("padding", Kind.LIST, prefixed(0, 0), after=1)
SHAPE = Attribute("shape", Kind.LIST, SIZES, after=1)
START = Attribute("start", Kind.LIST, prefixed(0), after=1)
SIZE = Attribute("size", Kind.LIST, SIZES, after=1)
MULTIPLES = Attribute("multiples", Kind.LIST, prefixed(1), after=1)

# These count spatial axes only.
KERNEL, STRIDE, PAD, OUT_PAD, DILATION = (
    Attribute(name, Kind.LIST) for name in ("kernel", "stride", "pad", "out_pad", "dilation")
)
SAMPLING = tuple(Attribute(name, Kind.LIST, after=1) for name in ("scale", "offset", "border"))

NAN_MODE = Attribute("nan_mode", choices=(PROPAGATE_NAN, IGNORE_NAN))
MODE = Attribute("mode", choices=(NEAREST, BILINEAR))
ACC_TYPE = Attribute("acc_type", choices=range(1, 5))
BOUNDS = Attribute("min_val", Kind.NUMBER), Attribute("max_val", Kind.NUMBER)
INVERSE, LOCAL_BOUND, ROUND, PART = map(Attribute, ("inverse", "local_bound", "round", "part"))
SCALING = (
    Attribute("scale32"),
    Attribute("rounding_mode", choices=(SINGLE_ROUND, INEXACT_ROUND, DOUBLE_ROUND)),
    *map(Attribute, ("per_channel", "input_unsigned", "output_unsigned")),
)
SEARCH = tuple(
    Attribute(name, Kind.LIST)
    for name in (
        "kernel_sizes",
        "search_window_sizes",
        "input_strides",
        "window_strides",
        "window_offsets",
        "padding",
    )
)
BLOCKS = tuple(each for each in SEARCH if "window" not in each.name)
SEARCH_PATTERN = Attribute("search_pattern", choices=(RASTER, SPIRAL))
INDEX = Attribute("index")  # of a state tensor, among all of its model's
# A strided view of a vector: where it starts, and how far each of its axes moves.
FIRST, STEPS = Attribute("first"), Attribute("steps", Kind.LIST)
KEPT = Attribute("kept")  # how many elements of each pair of runs a merge gives
FILL = Attribute("fill")  # what a tap outside the input reads
# Attention: the factor of the products, and whether a row whose scores are all -inf gives zeros, not NaN.
SCORE_SCALE, GUARDED = Attribute("scale", Kind.NUMBER), Attribute("guarded")
# Whether it multiplies fp16 matrices, or streams the keys past a few queries in fp32.
METHOD = Attribute("method", Kind.TEXT, choices=("matrices", "stream"))
# The path that a contraction's weights are arranged for; passes/layouts.py has the arrangements.
LAYOUT = Attribute("layout", Kind.TEXT, choices=("plain", "cooperative-matrix", "dot-product", "vector"))
