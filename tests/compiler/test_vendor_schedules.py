"""The schedules that other vendors' GPUs get, run for their answers on this device."""

import itertools
import os
from dataclasses import replace

import pytest

from tests.compiler import targets
from tests.compiler.subgroups import standing_in, within_reach
from vgfserve.runtime._context.context import device_of
from vgfserve.selftest import all_problems, try_problem

PROBLEMS = {problem.name: problem for problem in all_problems()}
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
# Each takes seconds to build, so these are the ones that differ most from what NVIDIA's GPUs get.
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
def test_a_vendors_schedules_give_right_answers(device, monkeypatch, vendor, name, family):
    target = within_reach(TARGETS[vendor], device.target)
    monkeypatch.setattr(device_of(device.context), "target", target)
    with standing_in(target):
        outcome = try_problem(device.context, PROBLEMS[name], (1,) if device.target.is_cpu else (1, 32))
    assert not outcome.fault, outcome.steps
    assert family in (None, *outcome.families)
