"""Chooses each contraction's path from the device's features, and arranges its operands for that path.

With depth = taps x channels, the weights become:
  cooperative-matrix  [groups, features, depth]
  dot-product         [groups, depth / 4, features, 4]
  vector              [groups, depth, features, 1]
No layout depends on the batch size or the tiling, so all of a model's programs share their weights.
A contraction that comes with a layout, as a Fourier stage does, keeps it.
"""

from dataclasses import replace

from vgfserve.compiler import build
from vgfserve.compiler.element_types import BF16, FP8_E4M3, FP8_E5M2, FP16, FP32, INT8
from vgfserve.compiler.ir import Graph, Node
from vgfserve.compiler.passes.narrowing import may_fit_fp16
from vgfserve.compiler.passes.settings import Settings
from vgfserve.compiler.precision import Precision
from vgfserve.compiler.target import WIDEST_ACCESS

_WORD = 4


def lay_out_contractions(graph: Graph, settings: Settings) -> Graph:
    def lay_out(node: Node) -> Node | None:
        return _lay_out(node, settings) if node.operator == "CONTRACT" and node["layout"] == "plain" else None

    return graph.rewrite(lay_out)


def _goes_to_fp16(x: Node, weight: Node, precision: Precision) -> bool:
    if x.dtype in (FP8_E4M3, FP8_E5M2):
        return True
    return precision is Precision.FAST and x.dtype in (FP32, BF16) and all(map(may_fit_fp16, (x, weight)))


def _as_fp16(x: Node) -> Node:
    """A crop stays a view, since what it crops may be needed as fp16 anyway."""
    if x.operator == "SLICE" and 2 * x.size > x.inputs[0].size:
        return replace(x, dtype=FP16, inputs=(build.cast(x.inputs[0], FP16),))
    return build.cast(x, FP16)


def _lay_out(node: Node, settings: Settings) -> Node:
    (x, weight), target = node.inputs, settings.target
    if target.matrix_shape("fp16") and _goes_to_fp16(x, weight, settings.options.precision):
        x, weight = _as_fp16(x), build.cast(weight, FP16)
    if x.dtype is weight.dtype and target.matrix_shape(x.dtype.name):
        path = "cooperative-matrix"
    elif x.dtype is weight.dtype is INT8 and target.packed_dot_product:
        path = "dot-product"
    else:
        path = "vector"

    channel_bytes = x.shape[-1] * x.dtype.size
    if path != "vector" and channel_bytes % _WORD:
        # These paths move whole words. The zero weights cancel whatever the new channels hold.
        multiple = _WORD if channel_bytes < WIDEST_ACCESS else WIDEST_ACCESS
        channels = build.round_up(channel_bytes, multiple) // x.dtype.size
        x, weight = build.window(x, -1, 0, channels), build.window(weight, -1, 0, channels)

    groups, features = weight.shape[:2]
    if path == "cooperative-matrix":
        weight = build.reshape(weight, groups, features, -1)
        if node.inputs[1].is_constant:
            weight = build.window(
                weight, 2, 0, build.round_up(weight.shape[2], WIDEST_ACCESS // x.dtype.size)
            )
    else:
        weight = build.reshape(weight, groups, features, -1, _WORD if path == "dot-product" else 1)
        weight = build.transpose(weight, 0, 2, 1, 3)
    return replace(node, inputs=(x, weight), attributes={**node.attributes, "layout": path})
