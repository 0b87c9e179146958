"""Recognises a product that has been scaled and masked, and gathers all of that into one form."""

from dataclasses import dataclass, replace

from vgfserve.compiler import build
from vgfserve.compiler.element_types import BOOLEAN, FP16, FP32
from vgfserve.compiler.ir import Node, Shape
from vgfserve.compiler.passes.attention.trail import Trail, scaling, uniform_number

_MAX_STEPS = 6  # between the product and the softmax; either operand of each may lead to the product
_SWAMPING_HALF = -(2.0**15)
_SWAMPING_FACTOR = 2.0**13  # fp32 has 13 more bits, so its last place is then that of fp16


@dataclass(frozen=True)
class Scores:
    """keep ? scale * product + bias : fill. The last three broadcast against `shape`."""

    product: Node
    is_flipped: bool  # whether the product has a row for each key
    path: tuple[Node, ...]  # its nodes in the graph
    scale: float
    shape: Shape
    bias: Node
    keep: Node
    fill: Node
    is_swamping: bool = False  # a mask was added in fp16, so all fp16 masks are magnified alike

    @property
    def masks(self) -> tuple[Node, Node, Node]:
        return self.bias, self.keep, self.fill


def match_scores(node: Node, rows: int, length: int, steps: int = _MAX_STEPS) -> Scores | None:
    """The node's elements are matrices of [rows, length], whatever its shape."""
    trail = Trail()
    node = trail.source(node)
    if node.operator == "MATMUL":
        scores = _bare(node, is_flipped=False) if node.shape[1:] == (rows, length) else None
    elif node.operator in ("ADD", "SUB", "SELECT", "MUL", "DIVIDE"):
        scores = _adjusted(node, rows, length, steps - 1) if steps else None
    else:
        product = trail.flipped_source(node, rows, length)
        is_product = product and product.operator == "MATMUL" and product.shape[1:] == (length, rows)
        scores = _bare(product, is_flipped=True) if product and is_product else None
    return scores and replace(scores, path=(*scores.path, *trail.nodes))


def _bare(product: Node, *, is_flipped: bool) -> Scores:
    groups, rows, length = product.shape
    shape = (groups, length, rows) if is_flipped else product.shape
    zero = build.scalar(0, FP32, 3)
    return Scores(product, is_flipped, (), 1.0, shape, zero, build.scalar(True, BOOLEAN, 3), zero)


def _adjusted(node: Node, rows: int, length: int, steps: int) -> Scores | None:
    if node.operator in ("MUL", "DIVIDE"):
        scaled = scaling(node)
        scores = scaled and match_scores(scaled[0], rows, length, steps)
        return _times(scores, scaled[1]) if scaled and scores else None
    if node.shape[-1] != length:
        return None
    for position in {"ADD": (0, 1), "SUB": (0,), "SELECT": (1, 2)}[node.operator]:
        operand = node.inputs[position]
        if operand.shape == node.shape and (scores := match_scores(operand, rows, length, steps)):
            scores = _reshaped(scores, node.shape)
            if node.operator == "SELECT":
                condition, fill = _unrepeated(node.inputs[0]), _widened(node.inputs[3 - position])
                fill = _swamping(fill) if scores.is_swamping and node.dtype is FP16 else fill
                return _selected(scores, condition if position == 1 else _negated(condition), fill)
            bias = _widened(node.inputs[1 - position])
            bias = _scaled(bias, -1) if node.operator == "SUB" else bias
            return _plus_halves(scores, bias) if node.dtype is FP16 else _plus(scores, bias)
    return None


def _times(scores: Scores, factor: float) -> Scores:
    bias, fill = _scaled(scores.bias, factor), _scaled(scores.fill, factor)
    return replace(scores, scale=scores.scale * factor, bias=bias, fill=fill)


def _plus(scores: Scores, bias: Node) -> Scores:
    is_fill_final = scores.keep.uniform_value == 1
    fill = scores.fill if is_fill_final else build.add(scores.fill, bias)
    return replace(
        scores, bias=build.add(scores.bias, bias) if scores.bias.uniform_value != 0 else bias, fill=fill
    )


def _plus_halves(scores: Scores, bias: Node) -> Scores:
    if not scores.is_swamping:
        scores = replace(scores, fill=_swamping(scores.fill), is_swamping=True)
    return _plus(scores, _swamping(bias))


def _selected(scores: Scores, keep: Node, fill: Node) -> Scores:
    if scores.keep.uniform_value == 1:
        return replace(scores, keep=keep, fill=fill)
    both = build.elementwise("LOGICAL_AND", keep, scores.keep)
    return replace(scores, keep=both, fill=build.elementwise("SELECT", keep, scores.fill, fill))


def _reshaped(scores: Scores, shape: Shape) -> Scores:
    def reshape(mask: Node) -> Node:
        if mask.size == mask.shape[-1]:
            return build.along_last_axis(mask, len(shape))
        return build.reshape(build.tile(mask, scores.shape), *shape)

    if shape == scores.shape:
        return scores
    bias, keep, fill = map(reshape, scores.masks)
    return replace(scores, shape=shape, bias=bias, keep=keep, fill=fill)


def _swamping(mask: Node) -> Node:
    """In fp16, the most negative numbers swallow small scores that they mask. This does so in fp32 too."""
    rank = len(mask.shape)
    if (number := mask.uniform_value) is not None:
        return build.scalar(number * _SWAMPING_FACTOR, FP32, rank) if number < _SWAMPING_HALF else mask
    is_large = build.elementwise("GREATER", build.scalar(_SWAMPING_HALF, FP32, rank), mask)
    return build.elementwise(
        "SELECT", replace(is_large, dtype=BOOLEAN), _scaled(mask, _SWAMPING_FACTOR), mask
    )


def _unrepeated(mask: Node) -> Node:
    while mask.operator == "TILE" and all(
        size in (1, full) for size, full in zip(mask.inputs[0].shape, mask.shape, strict=True)
    ):
        mask = mask.inputs[0]
    return mask


def _widened(mask: Node) -> Node:
    number = uniform_number(mask)
    return (
        build.cast(_unrepeated(mask), FP32) if number is None else build.scalar(number, FP32, len(mask.shape))
    )


def _scaled(mask: Node, factor: float) -> Node:
    return (
        mask if mask.uniform_value == 0 else build.multiply(mask, build.scalar(factor, FP32, len(mask.shape)))
    )


def _negated(condition: Node) -> Node:
    return build.elementwise("LOGICAL_NOT", condition)
