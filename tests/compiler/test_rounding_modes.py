"""Vulkan lets a driver truncate, unless a kernel asks it to round. No result may depend on that choice."""

from dataclasses import replace

import numpy as np
import pytest

from tests.compiler.programs import compile_module
from tests.compiler.targets import HOPPER, XE2
from tests.support.problems import PROBLEMS
from vgfserve.compiler.kernels import elements
from vgfserve.runtime import Session
from vgfserve.runtime._context.context import device_of
from vgfserve.selftest import workload_of
from vgfserve.spirv.enums import ExecutionMode, Op
from vgfserve.spirv.module import Module
from vgfserve.spirv.values import FLOAT, INT


def kernels(name, target):
    program = compile_module(workload_of(PROBLEMS[name]).executables[0].module.graph, target)
    return [Module.parse(kernel.spirv).instructions for kernel in program.kernels]


@pytest.mark.parametrize("name", ["rounding to fp16, bf16 and fp8", "attention", "attention with odd sizes"])
@pytest.mark.parametrize(
    ("target", "widths"), [(HOPPER, [16]), (XE2, [16, 32])], ids=["own modes", "one mode"]
)
def test_every_kernel_asks_for_rounding_to_the_nearest(name, target, widths):
    for code in kernels(name, target):
        modes = [operands[1:] for opcode, operands in code if opcode == Op.EXECUTION_MODE]
        assert [width for mode, width, *_ in modes if mode == ExecutionMode.ROUNDING_MODE_RTE] == widths


def test_where_it_cannot_ask_the_driver_converts_nothing():
    for code in kernels("attention", replace(HOPPER, rounds_halves=False)):
        assert Op.F_CONVERT not in {opcode for opcode, _ in code}


@pytest.mark.parametrize(
    "name", ["rounding to fp16, bf16 and fp8", "fp16 layer normalisation", "attention with odd sizes"]
)
def test_a_driver_that_truncates_gives_the_same_bits(device, monkeypatch, name):
    problem, pack = PROBLEMS[name], elements._pack_halves
    workload = workload_of(problem)
    monkeypatch.setattr(device_of(device.context), "target", replace(device.target, rounds_halves=False))

    def run():
        with Session(device.context, workload) as session:
            return session.call(*(x[0] for x in problem.arguments))

    def truncate(*pair):
        return pack(*((x.bitcast(INT) & ~0x1FFF).bitcast(FLOAT) for x in pair))

    rounded = run()
    monkeypatch.setattr(elements, "_pack_halves", truncate)
    np.testing.assert_equal(run(), rounded)
