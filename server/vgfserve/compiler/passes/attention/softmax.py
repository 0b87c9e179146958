"""Recognises a softmax over rows, and the guard that gives zeros where a whole row is masked."""

import math
from typing import NamedTuple

from vgfserve.compiler.groups import Rows
from vgfserve.compiler.ir import Node
from vgfserve.compiler.passes.attention.trail import Trail, uniform_number


class Softmax(NamedTuple):
    scores: Node
    is_guarded: bool


def match_softmax(trail: Trail, weights: Node, length: int) -> Softmax | None:
    """Each row is `length` neighbouring elements."""
    rows = Rows(weights.size // length, length, 1)
    weights = trail.source(weights)
    if weights.operator != "SELECT":
        scores = _scores(trail, weights, rows)
        return Softmax(scores, is_guarded=False) if scores else None
    condition, if_true, if_false = weights.inputs
    zeros_if_true = uniform_number(if_true) == 0
    if not (zeros_if_true or uniform_number(if_false) == 0) or not _is_for_each_row(condition, weights, rows):
        return None
    scores = _scores(trail, trail.source(if_false if zeros_if_true else if_true), rows)
    if scores is None or _tested_scores(trail, condition, rows, means_masked=zeros_if_true) is not scores:
        return None
    return Softmax(scores, is_guarded=True)


def _scores(trail: Trail, weights: Node, rows: Rows) -> Node | None:
    """The x of exp(x - max(x)) / sum(exp(x - max(x)))."""
    if weights.operator == "DIVIDE":
        powers, total = weights.inputs
    elif weights.operator == "MUL":
        powers, factor = sorted(weights.inputs[:2], key=lambda x: -x.size)
        if not _is_for_each_row(factor, weights, rows) or not (
            inverted := trail.operands(factor, "RECIPROCAL")
        ):
            return None
        [total] = inverted
    else:
        return None
    if weights.operator == "DIVIDE" and not _is_for_each_row(total, weights, rows):
        return None
    powers = trail.source(powers)
    if powers.operator != "EXP" or _reduced(trail, total, "REDUCE_SUM", rows) is not powers:
        return None
    shifted = trail.source(powers.inputs[0])
    if shifted.operator != "SUB" or not _is_for_each_row(shifted.inputs[1], shifted, rows):
        return None
    scores = trail.source(shifted.inputs[0])
    return scores if _reduced(trail, shifted.inputs[1], "REDUCE_MAX", rows) is scores else None


def _tested_scores(trail: Trail, condition: Node, rows: Rows, *, means_masked: bool) -> Node | None:
    """The x of all(x == -inf) if `means_masked`, and else of its opposite, however that is written."""
    condition, is_negated = _without_negations(trail, condition)
    is_all = means_masked != is_negated
    tests = _reduced(trail, condition, "REDUCE_ALL" if is_all else "REDUCE_ANY", rows)
    if tests is None:
        return None
    tests, is_negated = _without_negations(trail, tests)
    if tests.operator != "EQUAL" or is_negated == is_all:
        return None
    a, b = tests.inputs
    scores = a if uniform_number(b) == -math.inf else b if uniform_number(a) == -math.inf else None
    return scores and trail.source(scores)


def _without_negations(trail: Trail, node: Node) -> tuple[Node, bool]:
    is_negated = False
    while operands := trail.operands(node, "LOGICAL_NOT"):
        node, is_negated = operands[0], not is_negated
    return trail.source(node), is_negated


def _reduced(trail: Trail, node: Node, operator: str, rows: Rows) -> Node | None:
    node = trail.source(node)
    return trail.source(node.inputs[0]) if node.operator == operator and Rows.of(node) == rows else None


def _is_for_each_row(operand: Node, node: Node, rows: Rows) -> bool:
    """Whether the node repeats each element of the operand along one row."""
    last = max((axis for axis, size in enumerate(operand.shape) if size > 1), default=-1)
    same_rows = operand.shape[: last + 1] == node.shape[: last + 1]
    return same_rows and (operand.size, node.size) == (rows.outer, rows.outer * rows.length)
