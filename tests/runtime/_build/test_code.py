"""A graph is read once, and its IR is verified wherever tests compile it."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest

from tests.support.workloads import TENSOR, graph_code, load
from vgfserve.compiler import passes
from vgfserve.compiler.errors import VerificationError
from vgfserve.runtime import CompiledExecution
from vgfserve.runtime._build import code
from vgfserve.runtime._build.variant_cache import VERIFY_VARIABLE
from vgfserve.vgf import VgfBuilder


def dynamic_graph():
    builder = VgfBuilder()
    x, y = builder.input("x", np.int32, [-1], **TENSOR), builder.output("y", np.int32, [-1], **TENSOR)
    builder.graph("double", graph_code([-1]), inputs=[x], outputs=[y])
    return load(builder)


def test_threads_that_infer_shapes_and_build_share_one_reading(context, monkeypatch):
    read_graph, readings, both_reading = code.read_graph, [], threading.Barrier(2)

    def lingering(*arguments):
        with suppress(threading.BrokenBarrierError):
            both_reading.wait(0.5)  # the other thread's chance to start a reading of its own
        readings.append(read_graph(*arguments))
        return readings[-1]

    monkeypatch.setattr(code, "read_graph", lingering)
    with CompiledExecution(context, dynamic_graph()) as compiled, ThreadPoolExecutor(2) as pool:
        plan = pool.submit(compiled.compile, 1, {"x": [4]})
        shapes = pool.submit(compiled.output_shapes, {"x": [5]})
        assert (plan.result().output_shapes, shapes.result()) == ({"y": (4,)}, {"y": (5,)})
    assert len(readings) == 1


def test_the_ir_is_verified_in_tests_and_only_there(context, monkeypatch):
    def careless(graph, _):
        return graph.rewrite(lambda node: replace(node, attributes={"stray": 1}) if node.inputs else None)

    monkeypatch.setattr(passes, "PASSES", (*passes.PASSES, careless))
    with (
        CompiledExecution(context, dynamic_graph()) as compiled,
        pytest.raises(VerificationError, match="after careless"),
    ):
        compiled.compile(1, {"x": [4]})

    monkeypatch.delenv(VERIFY_VARIABLE)
    with CompiledExecution(context, dynamic_graph()) as compiled:
        assert compiled.compile(1, {"x": [4]}).output_shapes == {"y": (4,)}
