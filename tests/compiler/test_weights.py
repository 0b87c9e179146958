"""Weights are packed and hashed once for all batch sizes and shapes, and only the device keeps them."""

import gc
import hashlib
import tracemalloc
from collections import Counter

import numpy as np
import pytest

from tests.compiler import shorthand as s
from tests.compiler.assembly import assemble
from tests.compiler.programs import compile_module, read_module
from tests.support.tosa import Graph
from vgfserve.compiler import DiskCache, Target
from vgfserve.compiler.contents import DerivedContents
from vgfserve.runtime import CompiledExecution, Context, Session, Workload

WEIGHTS, POINTS = s.integers((96, 3, 3, 130), limit=100), (5, -3)
BIAS = s.integers((96,), np.int32)


def model(weights=WEIGHTS):
    """Its weights are centred, summed into the bias, padded on some paths, and transposed on others."""
    graph = Graph()
    operands = [graph.input((1, -1, -1, 130), "i8"), graph.constant(weights), graph.constant(BIAS)]
    operands += [graph.constant([point], "i8") for point in POINTS]
    window = {"pad": [0] * 4, "stride": [1, 1], "dilation": [1, 1], "acc_type": "i32"}
    return assemble(graph, graph.op("conv2d", operands, ((1, -1, -1, 96), "i32"), **window))


@pytest.fixture
def work(monkeypatch):
    """Counts the steps that compute a constant, and the hashes and disk reads of anything as large as one."""
    counts, sha256, evaluate, get = Counter(), hashlib.sha256, DerivedContents._evaluate, DiskCache.get

    def counting_sha256(data=b""):
        counts["hashed"] += len(data) >= WEIGHTS.nbytes
        return sha256(data)

    def counting_evaluate(contents):
        is_new = contents._array is None
        evaluate(contents)
        counts["computed"] += is_new and contents._array.nbytes >= BIAS.nbytes

    def counting_get(cache, key):
        data = get(cache, key)
        counts["read"] += len(data or b"") >= WEIGHTS.nbytes and "program" not in key
        return data

    monkeypatch.setattr(hashlib, "sha256", counting_sha256)
    monkeypatch.setattr(DerivedContents, "_evaluate", counting_evaluate)
    monkeypatch.setattr(DiskCache, "get", counting_get)
    return counts


def run_each_variant(cache_dir, work):
    """What the first variant cost, and what three more did together."""
    workload, costs = Workload.from_vgf(model()), []
    with (
        Context.create(backend="compute", cache_dir=cache_dir) as context,
        CompiledExecution(context, workload) as compiled,
        Session(context, compiled) as session,
    ):
        for batch, side in (1, 3), (2, 3), (1, 4), (4, 5):
            work.clear()
            x = s.integers((batch, 1, side, side, 130))
            got = session.run({"input_0": x})["output_0"]
            costs.append(+work)
            expected = [s.convolved(np.int32(each) - POINTS[0], WEIGHTS - POINTS[1]) + BIAS for each in x]
            np.testing.assert_array_equal(got, expected)
    return costs[0], sum(costs[1:], Counter())


def test_only_the_first_variant_touches_the_weights(work):
    first, others = run_each_variant(None, work)

    assert (first["hashed"], others) == (1, {})
    assert first["computed"] >= 3


def test_a_disk_cache_adds_one_hash_for_its_key_and_saves_all_packing(tmp_path, work):
    cold, warm = run_each_variant(tmp_path, work), run_each_variant(tmp_path, work)

    assert (cold[0]["hashed"], cold[0]["read"], cold[1]) == (2, 1, {})
    assert warm == ({"hashed": 1, "read": 1}, {})


def test_processes_that_share_a_disk_cache_pack_once_between_them(tmp_path, work):
    """A server's compile worker reads the model afresh for each batch size."""

    def compile_afresh(batch, side):
        work.clear()
        shapes = [(1, side, side, 130)]
        program = compile_module(read_module(model()), shapes=shapes, batch=batch, cache=DiskCache(tmp_path))
        return {constant: bytes(constant.read()) for constant in program.constants}

    first = compile_afresh(1, 3)

    for variant in (2, 3), (1, 4):
        assert compile_afresh(*variant) == first
        assert +work == {"hashed": 1, "read": 1}  # the hash is the file's, for the cache's key


def test_no_packed_copy_outlives_the_build(device):
    weights = s.integers((96, 15, 15, 130))
    with CompiledExecution(device.context, Workload.from_vgf(model(weights))) as compiled:
        gc.disable()  # they must not wait for a collection either
        tracemalloc.start()
        try:
            compiled.compile(1, {"input_0": (1, 15, 15, 130)})
            kept, peak = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
            gc.enable()

    assert kept < weights.nbytes / 2 < weights.nbytes < peak


@pytest.mark.parametrize("has_cache", [False, True])
def test_only_one_packed_copy_at_a_time_is_in_memory(tmp_path, has_cache):
    layers, graph = s.integers((16, 512, 1, 1, 512)), Graph()
    x = graph.input((1, 1, 1, 512), "i8")
    vgf = assemble(graph, *(s.convolution(graph, x, weights) for weights in layers))
    with (
        Context.create(backend="compute", cache_dir=tmp_path if has_cache else None) as context,
        CompiledExecution(context, Workload.from_vgf(vgf)) as compiled,
    ):
        tracemalloc.start()
        try:
            plan = compiled.compile()
            _, peak = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()

    assert peak < plan.constant_bytes / 2 == layers.nbytes / 2


def test_a_later_program_can_still_pack_its_weights_and_tells_layouts_apart():
    module, shapes = read_module(model()), [(1, 3, 3, 130)]
    targets = Target(), Target(packed_dot_product=True)
    first = [compile_module(module, target, shapes=shapes).constants for target in targets]

    later = [compile_module(module, target, shapes=shapes, batch=2).constants for target in targets]

    assert later == first
    assert first[0] != first[1]
    for constant in *later[0], *later[1]:
        data = constant.read()
        assert (hashlib.sha256(data).hexdigest(), len(data)) == (constant.digest, constant.size)


def test_a_long_chain_of_folds_is_evaluated_without_recursion():
    graph, values = Graph(), s.integers((40,), np.int32)
    y = graph.constant(values)
    for _ in range(1501):
        y = graph.op("reverse", [y], y.type, axis=0)
    module = read_module(assemble(graph, graph.op("maximum", [graph.input((40,), "i32"), y], y.type)))
    compile_module(module)

    (constant,) = compile_module(module, batch=2).constants

    assert constant.read() == values[::-1].tobytes()
