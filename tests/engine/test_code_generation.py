"""A CPU driver generates a large graph's code in a worker, where it holds up no other model."""

from contextlib import closing

import numpy as np
import pytest

from tests.engine.harness import spy
from tests.engine.models import adder
from tests.support.tosa import Graph, convert
from vgfserve.engine import code_generation
from vgfserve.engine.compile_worker import CompileWorker
from vgfserve.errors import LimitError
from vgfserve.protocol.engine import Warmup
from vgfserve.runtime import CompiledExecution, Workload


@pytest.fixture(autouse=True)
def cpu_only(harness):
    if not harness.context.info.is_cpu:
        pytest.skip("only a CPU driver generates code at the first run")


@pytest.mark.parametrize(("parts", "stalls"), [(30, False), (300, True)])
def test_a_kernel_that_joins_many_parts_is_expected_to_stall_the_device(harness, parts, stalls):
    graph = Graph()
    x = graph.input([4], "i32")
    sums = [graph.op("add", [x, graph.constant(np.full(1, n + 1), "i32")], x.type) for n in range(parts)]
    vgf = convert(graph.mlir(graph.op("concat", sums, ([4 * parts], "i32"), axis=0)))
    with closing(CompiledExecution(harness.context, Workload.from_vgf(vgf))) as compiled:
        assert code_generation.would_stall_device(compiled.compile()) == stalls


async def test_only_code_that_would_stall_the_device_is_run_in_a_worker(harness, monkeypatch):
    orders = spy(monkeypatch, CompileWorker, "build")
    await harness.add(adder(1), Warmup())
    assert not orders
    monkeypatch.setattr(code_generation, "_MAX_STALL_SECONDS", 0)
    assert await harness.run(await harness.add(adder(2)), [0] * 4) == [2] * 4
    assert len(orders) == 1


async def test_code_that_a_worker_fails_to_generate_never_runs(harness, faults, monkeypatch, no_collector):
    def fail(*_):
        raise LimitError("planted")

    monkeypatch.setattr(code_generation, "_MAX_STALL_SECONDS", 0)
    monkeypatch.setattr(CompileWorker, "build", fail)
    with pytest.raises(LimitError, match="planted"):
        await harness.add(adder(1), Warmup(rehearse=True))
    assert faults.count("submits") == 0
