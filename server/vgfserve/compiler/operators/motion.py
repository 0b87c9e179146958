"""The shape rules of block matching.

Arm.MotionEngine.100 has no written specification, so these refuse what Arm's emulation layer leaves
undefined. Images are [batch, channels, height, width], and each attribute is a pair: rows, then columns.
"""

import math

from vgfserve.compiler.element_types import INT8, INT16
from vgfserve.compiler.ir import Node, Shape
from vgfserve.compiler.operators.attributes import SPIRAL
from vgfserve.compiler.operators.rules import checked_list, shape_at_rank
from vgfserve.compiler.operators.unknown import require, require_all

_MAX_BLOCK = 1 << 16  # pixels, which one thread adds up
_MAX_WINDOW = 1 << 18  # candidates, which the compiler lists
_MAX_REACH = 1 << 30  # pixels, so that no position wraps back into an image


def window_sizes(node: Node) -> Shape:
    """Of the candidates that are tried. A spiral is a square, whose radius is the first offset."""
    if node.attributes.get("search_pattern") == SPIRAL:
        return (2 * node["window_offsets"][0] + 1,) * 2
    return tuple(node["search_window_sizes"])


def vectors(node: Node) -> Shape:
    *outer, columns = _searched_blocks(node)
    return (*outer, 2 * columns)


def vectors_and_costs(node: Node) -> Shape:
    require(node.dtype is (INT8, INT16)[node["part"]], "it yields int8 vectors, and then int16 costs")
    return _searched_blocks(node) if node["part"] else vectors(node)


def all_costs(node: Node) -> Shape:
    batch, channels, rows, columns = _searched_blocks(node)
    return batch, channels * math.prod(window_sizes(node)), rows, columns


def best_match(node: Node) -> Shape:
    batch, channels, rows, columns = _blocks(node)
    shares, _, axes = shape_at_rank(node.inputs[2], 3)
    require(axes == 2, "a move is a number of rows and of columns")
    return batch, channels, shares, rows, columns


def _blocks(node: Node) -> Shape:
    template, search = (shape_at_rank(image, 4) for image in node.inputs[:2])
    require_all((template[i] == search[i] for i in (0, 1)), "the images differ in batch or channels")
    kernel, strides = checked_list(node, "kernel_sizes", 2, 1), checked_list(node, "input_strides", 2, 1)
    require(math.prod(kernel) <= _MAX_BLOCK, f"a block may have at most {_MAX_BLOCK} pixels")
    require(max(checked_list(node, "padding", 2, 0)) < _MAX_REACH, "the padding is too large")
    rows, columns = (size // stride for size, stride in zip(template[2:], strides, strict=True))
    require_all((rows > 0, columns > 0), "'input_strides' may not exceed the first image's height and width")
    return (*template[:2], rows, columns)


def _searched_blocks(node: Node) -> Shape:
    checked_list(node, "search_window_sizes", 2, 1)
    strides, offsets = checked_list(node, "window_strides", 2, 1), checked_list(node, "window_offsets", 2)
    window = window_sizes(node)
    require(window[0] > 0, "a spiral's radius, the first of 'window_offsets', may not be negative")
    require(math.prod(window) <= _MAX_WINDOW, f"a search window may have at most {_MAX_WINDOW} positions")
    reach = max((window[i] + abs(offsets[i])) * strides[i] for i in (0, 1))
    require(reach <= _MAX_REACH, f"the search reaches further than {_MAX_REACH} pixels")
    return _blocks(node)
