"""How far float results may differ from rounding after every operator. Integers are exact at every level."""

from enum import StrEnum


class Precision(StrEnum):
    """docs/operators.md says what each level allows, and gives its measured error."""

    STRICT = "strict"  # every operator rounds as written
    DEFAULT = "default"  # more precision inside a kernel, and reordered scales and sums
    FAST = "fast"  # also fp32 products on fp16 matrices
