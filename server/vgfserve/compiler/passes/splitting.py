"""Splits operators that are too large for one kernel."""

import math
from dataclasses import replace

from vgfserve.compiler import build
from vgfserve.compiler.element_types import FP32
from vgfserve.compiler.groups import Rows
from vgfserve.compiler.ir import Graph, Node
from vgfserve.compiler.operators import OPERATORS, Trait, has_trait
from vgfserve.compiler.passes.settings import Settings

_LONG_AXIS = 1 << 17  # below this, one workgroup a row costs less than a second dispatch and lost fusion
_LONG_OUTER_AXIS = 1 << 15  # on a GPU; there a workgroup takes several neighbouring rows
_ROWS_A_MULTIPROCESSOR = 4  # fewer of those leave most of a GPU idle
_MAX_CONCAT_PARTS = 16


def split_long_reductions(graph: Graph, settings: Settings) -> Graph:
    """A reduction's row belongs to one workgroup, so very long rows are reduced in two stages."""

    def split(node: Node) -> Node | None:
        neutral = OPERATORS[node.operator].neutral
        can_be_padded = neutral is not None or has_trait(node, Trait.IDEMPOTENT)
        if not can_be_padded or not _is_long(Rows.of(node), settings):
            return None
        x, axis = node.inputs[0], node["axis"]
        length, outer = x.shape[axis], math.prod(x.shape[:axis])
        piece = 1 << (length.bit_length() + 1) // 2
        pieces = build.divide_up(length, piece)
        x = build.reshape(build.cast(x, FP32) if x.dtype.is_float else x, outer, length, -1)
        if neutral is not None:
            x = build.window(x, 1, 0, pieces * piece, neutral)
        elif length % piece:
            x = build.concat([x, build.window(x, 1, 0, pieces * piece - length)], 1)
        x = build.reshape(x, outer, pieces, piece, -1)
        for stage in 2, 1:
            shape, attributes = build.with_size(x.shape, stage, 1), {**node.attributes, "axis": stage}
            x = replace(node, dtype=x.dtype, shape=shape, inputs=(x,), attributes=attributes)
        return build.cast(build.reshape(x, *node.shape), node.dtype)

    return graph.rewrite(split)


def _is_long(rows: Rows, settings: Settings) -> bool:
    target = settings.target
    are_few = rows.number * settings.options.batch < _ROWS_A_MULTIPROCESSOR * target.multiprocessors
    return rows.length >= (
        _LONG_OUTER_AXIS if rows.inner > 1 and are_few and not target.is_cpu else _LONG_AXIS
    )


def split_concatenations(graph: Graph, settings: Settings) -> Graph:
    """A kernel can bind only so many buffers, so a CONCAT of many parts becomes a tree."""
    width = min(_MAX_CONCAT_PARTS, settings.target.max_bindings - 1)

    def split(node: Node) -> Node | None:
        if node.operator != "CONCAT":
            return None
        parts = node.inputs
        while len(parts) > width:
            parts = tuple(
                build.concat(parts[i : i + width], node["axis"]) for i in range(0, len(parts), width)
            )
        return replace(node, inputs=parts)

    return graph.rewrite(split)
