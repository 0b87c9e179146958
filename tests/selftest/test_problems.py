"""The problems of `doctor --check` notice a fault in any kernel family."""

from contextlib import ExitStack
from dataclasses import replace
from unittest import mock

import pytest

from tests.compiler.device import DOT_PRODUCTS
from tests.support.problems import NEEDS, PROBLEMS
from vgfserve.compiler import kernels
from vgfserve.compiler.kernels import reuse, storage
from vgfserve.compiler.kernels.attention.common import Attention
from vgfserve.compiler.schedule.schedules import Schedule
from vgfserve.runtime._context.context import device_of
from vgfserve.selftest import FAMILIES, try_problem
from vgfserve.spirv.enums import Op
from vgfserve.spirv.values import INT

WITNESSES = {
    "map": "fp32 functions",
    "window": "int8 max pool",
    "reduce": "fp32 softmax",
    "scatter": "scatter",
    "vector": "fp32 convolution",
    "dot-product": "int8 product of odd sizes",
    "cooperative-matrix": "int8 product of odd sizes",
    "few-rows": "fp16 linear layer of one row",
    "stream-attention": "attention over a cache",
    "subgroup-attention": "attention with odd sizes",
    "workgroup-attention": "attention",
}


def _descendants(kind):
    return [kind, *(each for child in kind.__subclasses__() for each in _descendants(child))]


def test_the_list_of_families_is_whole():
    paths = {each.path for each in _descendants(Schedule) if hasattr(each, "path")}
    assert set(FAMILIES) == paths | {"vector", "dot-product"}  # those two share a kind of schedule


@pytest.mark.parametrize("family", FAMILIES)
def test_a_small_fault_in_one_family_is_noticed(device, family, monkeypatch):
    target = replace(device.target, **DOT_PRODUCTS) if family == "dot-product" else device.target
    if family in NEEDS and not getattr(target, NEEDS[family]):
        pytest.skip(f"the device has no {NEEDS[family]}")
    write, normaliser = storage._write, Attention.normaliser

    def flip_a_bit(context, node, value, *place):
        """It is worth about 1% of an fp16, and 0.01% of an fp32."""
        first, *others = value.components()
        bit = context.builder.integer(8 if node.dtype.size < 4 else 1024)
        flipped = (
            (first.unary(Op.U_CONVERT, INT) ^ bit).unary(Op.U_CONVERT, first.type)
            if first.type != INT
            else first ^ bit
        )
        write(context, node, context.builder.compose([flipped, *others]), *place)

    def emit(group, schedule, target):
        with ExitStack() as faults:
            if schedule.path == family and family.endswith("attention"):
                faults.enter_context(
                    mock.patch.object(Attention, "normaliser", lambda *x: normaliser(*x) * 1.01)
                )
            elif schedule.path == family:
                faults.enter_context(mock.patch.object(storage, "_write", flip_a_bit))
            return kernels.emit_group(group, schedule, target)

    monkeypatch.setattr(reuse, "emit_group", emit)
    monkeypatch.setattr(device_of(device.context), "target", target)
    outcome = try_problem(device.context, PROBLEMS[WITNESSES[family]], (1,))
    assert family in outcome.families
    assert "are wrong" in outcome.fault
