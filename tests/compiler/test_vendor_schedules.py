"""The schedules that other vendors' GPUs get, run for their answers on lavapipe."""

import itertools
import os
from dataclasses import replace

import pytest

from tests.compiler import targets
from tests.compiler.attention import exported
from tests.compiler.programs import compile_module
from tests.compiler.stateful import given, module_of
from tests.compiler.subgroups import standing_in, within_reach
from tests.support.devices import cpu_context  # noqa: F401
from tests.support.problems import PROBLEMS
from vgfserve.compiler.element_types import FP16
from vgfserve.runtime._context.context import device_of
from vgfserve.selftest import try_problem

TARGETS = {
    "RDNA": targets.RDNA,
    "RDNA, wave64": replace(targets.RDNA, subgroup_size=64),
    "Vega": targets.VEGA,
    "Ampere": targets.AMPERE,
    "Xe": targets.XE,
    "Xe2": targets.XE2,
    "Adreno": targets.ADRENO,
    "Apple": targets.APPLE,
}
# All of them take minutes. These differ most from what NVIDIA's GPUs get.
SAMPLE = [
    ("RDNA", "int8 product of odd sizes", "cooperative-matrix"),
    ("RDNA", "causal attention with large heads", "subgroup-attention"),
    ("RDNA, wave64", "int8 product of odd sizes", "cooperative-matrix"),
    ("Vega", "int32 sums along each axis", "reduce"),
    ("Vega", "fp16 layer normalisation", "reduce"),
    ("Vega", "attention over a cache", "stream-attention"),
    ("Xe", "int8 convolution", "dot-product"),
    ("Xe", "attention over a cache", "stream-attention"),
    ("Xe2", "fp16 convolution of an image", "cooperative-matrix"),
    ("Xe2", "fp16 linear layer of one row", "few-rows"),
    ("Adreno", "argmax of a long row", "reduce"),
    ("Apple", "int8 product of odd sizes", "vector"),
]
IS_WHOLE = os.environ.get("VGF_TEST_VENDOR_SCHEDULES") == "all"


@pytest.mark.parametrize(
    ("vendor", "name", "family"), list(itertools.product(TARGETS, PROBLEMS, [None])) if IS_WHOLE else SAMPLE
)
def test_a_vendors_schedules_give_right_answers(cpu_context, vendor, name, family):  # noqa: F811
    """On lavapipe, since NVIDIA's compiler cannot build the largest of the emulated matrices."""
    opened = device_of(cpu_context)
    opened.target = within_reach(TARGETS[vendor], opened.target)
    with standing_in(opened.target):
        outcome = try_problem(cpu_context, PROBLEMS[name], (1, 32) if IS_WHOLE else (1,))
    assert not outcome.fault, outcome.steps
    assert family in (None, *outcome.families)


@pytest.mark.parametrize(
    ("vendor", "tokens", "size", "plan"),
    [
        ("Ampere", 128, 128, "queries in registers"),
        ("RDNA", 128, 64, "queries in registers"),
        ("RDNA", 128, 128, "queries in shared memory"),
        ("Xe2", 128, 64, None),
        ("Xe2", 4096, 128, "queries in shared memory"),  # it spills, but its scores would take gigabytes
    ],
)
def test_attention_is_fused_where_registers_allow_or_memory_demands(vendor, tokens, size, plan):
    operands = [given(1, tokens, 8, size, dtype=FP16) for _ in range(3)]
    program = compile_module(module_of(operands, [exported(*operands)], {}), TARGETS[vendor], batch=32)
    fused = [each.detail.rpartition(", ")[2] for each in program.dispatches if each.name == "attention"]
    assert fused == ([plan] if plan else [])
