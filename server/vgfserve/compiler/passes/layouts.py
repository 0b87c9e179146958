"""Chooses each contraction's path from the device's features, and arranges its operands for that path.

With depth = taps x channels, the weights become:
  cooperative-matrix  [groups, features, depth]
  dot-product         [groups, depth / 4, features, 4]
  vector              [groups, depth, features, 1]
No layout depends on the batch size or the tiling, so all of a model's programs share their weights.
"""

from dataclasses import replace

from vgfserve.compiler import build
from vgfserve.compiler.element_types import FP8_E4M3, FP8_E5M2, FP16, INT8
from vgfserve.compiler.ir import Graph, Node
from vgfserve.compiler.passes.settings import Settings
from vgfserve.compiler.target import WIDEST_ACCESS, Target

_WORD = 4


def lay_out_contractions(graph: Graph, settings: Settings) -> Graph:
    return graph.rewrite(
        lambda node: _lay_out(node, settings.target) if node.operator == "CONTRACT" else None
    )


def _lay_out(node: Node, target: Target) -> Node:
    x, weight = node.inputs
    if x.dtype in (FP8_E4M3, FP8_E5M2) and target.matrix_shape("fp16"):
        x, weight = build.cast(x, FP16), build.cast(weight, FP16)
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
