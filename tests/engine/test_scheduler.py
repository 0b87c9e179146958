"""Batching, fairness, deadlines and cancellation."""

import asyncio
import math
import time
from importlib.resources import files

import numpy as np
import pytest

from tests.engine.harness import arrays_of, spy, until
from tests.engine.models import adder, shader
from tests.support import toys
from tests.support.tensor_shader import shifting_shader
from vgfserve.errors import ExpiredError
from vgfserve.gpu.submission import Submitter
from vgfserve.protocol.engine import Warmup
from vgfserve.vgf import DescriptorType, VgfBuilder

BATCHED = Warmup(rehearse=True, batch_size=8)


async def test_requests_that_arrive_together_get_their_own_answers_from_shared_batches(harness):
    model = await harness.add(adder(32), BATCHED)
    inputs = [np.arange(4) + 1000 * number for number in range(32)]
    answers = [harness.run(model, x) for x in inputs]
    assert await asyncio.gather(*answers) == [(x + 32).tolist() for x in inputs]
    assert max(rows for _, rows in harness.batches) >= 8
    assert sum(rows for _, rows in harness.batches) == 32


async def test_a_network_exported_at_batch_1_gives_the_same_bits_in_batches(harness, engine):
    folder = files("vgfserve.cli") / "demo_model"
    model = await harness.add((folder / "digits.vgf").read_bytes(), Warmup(rehearse=True, batch_size=2))
    (pixels,), (scores,), *_ = (await engine.describe(model)).methods["forward"]
    with np.load(folder / "samples.npz") as samples:
        images, expected = samples["images"].reshape(-1, *pixels.shape), samples["scores"]
    results = await asyncio.gather(*(harness.submit(model, image) for image in images))
    np.testing.assert_array_equal(
        np.concatenate([arrays_of(each)[scores.name] for each in results]), expected
    )
    assert any(each.batch_rows > 1 for each in results)


async def test_a_model_with_shaders_runs_its_rows_in_turn(harness, engine, glslang):
    model = await harness.add(shader("y[i] = x[i] + 37;"), BATCHED)
    x = np.arange(20).reshape(5, 4)
    assert await harness.run(model, x) == (x + 37).tolist()
    assert harness.batches == [(model, 1)] * 5
    assert not (await engine.describe(model)).methods["forward"].batchable


async def test_a_shader_that_reads_and_writes_tensors(harness):
    builder = VgfBuilder()
    x = builder.input("x", np.uint32, [4], descriptor_type=DescriptorType.TENSOR_ARM)
    y = builder.output("y", np.uint32, [4], descriptor_type=DescriptorType.TENSOR_ARM)
    builder.shader("shift", shifting_shader(), inputs=[x], outputs=[y], dispatch=[1])
    model = await harness.add(builder.to_bytes())
    assert await harness.run(model, [[1, 2, 3, 4], [5, 6, 7, 8]]) == [[4, 7, 7, 0], [8, 7, 7, 0]]


async def test_a_shader_sees_nothing_of_earlier_requests(harness, glslang):
    model = await harness.add(shader("if (x[i] != 0) y[i] = x[i];"))
    for x in ([[7] * 4, [0] * 4, [8] * 4, [0] * 4], [5] * 4, [0] * 4):
        assert await harness.run(model, x) == x


async def test_a_busy_model_does_not_starve_another(harness, engine):
    busy, quiet = await harness.add(adder(1), BATCHED), await harness.add(adder(35), Warmup())
    flood = harness.request(busy, np.zeros((2_000_000, 4)))
    harness.send(flood)
    await until(lambda: harness.batches)
    assert await harness.run(quiet, [0] * 4) == [35] * 4
    assert (await engine.status()).queue_depth == 1, "the flood is still going"
    harness.cancel(flood)
    assert (await engine.status()).queue_depth == 0


async def test_expired_and_cancelled_requests_never_reach_the_device(harness, engine, faults):
    model, *others = [await harness.add(adder(value), Warmup()) for value in (36, 1, 2, 3)]
    with faults.during("slow-device"):
        blockers = [harness.submit(other, [0] * 4) for other in others]
        await until(lambda: faults.count("submits") == 3)  # all that the device takes at once
        harness.send(leaving := harness.request(model, [0] * 4))
        late = harness.submit(model, [0] * 4, deadline=time.monotonic())
        patient = harness.run(model, [1] * 4)
        assert (await engine.status()).queue_depth == 3
        harness.cancel(leaving)
        assert (await engine.status()).queue_depth == 2
    error = (await late).error
    assert isinstance(error, ExpiredError)
    assert "deadline" in str(error)
    assert await patient == [37] * 4
    assert not any(result.error for result in await asyncio.gather(*blockers))
    assert [rows for digest, rows in harness.batches if digest == model] == [1]


async def test_waiting_requests_go_by_priority_and_then_in_order(harness):
    model, finished = await harness.add(adder(38), Warmup()), []
    priorities = [math.inf, 2, math.inf, 1, 2, 3, 1]
    answers = [harness.submit(model, [0] * 4, priority=each, max_batch_rows=1) for each in priorities]
    for position, answer in enumerate(answers):
        answer.add_done_callback(lambda _, position=position: finished.append(position))
    await asyncio.gather(*answers)
    assert finished == [3, 6, 1, 4, 5, 0, 2]


async def test_a_models_own_limit_bounds_its_batches(harness):
    model, x = await harness.add(adder(39), BATCHED), np.arange(64).reshape(16, 4)
    answers = [harness.run(model, rows, max_batch_rows=3) for rows in (x[:1], x[1:], x)]
    assert await asyncio.gather(*answers) == [(rows + 39).tolist() for rows in (x[:1], x[1:], x)]
    assert 1 < max(rows for _, rows in harness.batches) <= 3


async def test_only_a_request_that_finds_its_model_cold_has_a_load_time(harness):
    model = await harness.add(adder(40))
    cold, warm = [await harness.submit(model, [0] * 4) for _ in range(2)]
    assert 0 == warm.load_seconds < cold.load_seconds <= cold.queue_seconds


async def test_a_lone_request_replays_the_commands_that_its_slot_was_built_with(harness, monkeypatch):
    model = await harness.add(toys.sum_and_difference(), Warmup())
    recordings = spy(monkeypatch, Submitter, "record")
    inputs = {"input_0": [5] * 4, "input_1": [3] * 4}
    assert arrays_of(await harness.submit(model, inputs))["output_1"].tolist() == [2] * 4
    assert not recordings
    for _ in range(2):
        assert await harness.run(model, inputs, outputs=["output_0"]) == [8] * 4
    assert len(recordings) == 1, "fewer outputs take other commands, once"


@pytest.mark.parametrize("case", ["tensor_strides", "rank0"])
async def test_unusual_layouts_take_a_batch_axis(harness, engine, shared, case):
    folder = shared / "cases" / "formats" / case
    model = await harness.add((folder / "model.vgf").read_bytes())
    specs, outputs, *_ = (await engine.describe(model)).methods["forward"]
    inputs = {spec.name: np.stack([np.load(folder / f"input_{i}.npy")] * 3) for i, spec in enumerate(specs)}
    rows = arrays_of(await harness.submit(model, inputs))[outputs[0].name]
    assert len(rows) == 3
    for row in rows:
        np.testing.assert_allclose(row, np.load(folder / "expected_0.npy"), rtol=1e-5, atol=2e-5)
