"""Which batch sizes are built in the background, and in what order."""

import asyncio
from itertools import chain, repeat

import numpy as np
import pytest

from tests.engine.harness import PATIENCE, until
from tests.engine.models import adder, doubler
from vgfserve.engine import batch_size_builder
from vgfserve.engine.batch import Rehearsal
from vgfserve.engine.builder import Builder
from vgfserve.protocol.engine import Warmup


def note_further_slots(monkeypatch):
    """A list that gains a model's digest whenever one of its queues starts on a slot beyond its first."""
    digests, add_slot = [], Builder.add_slot

    def noting(self, queue, *arguments, **options):
        if queue.slots:
            digests.append(queue.model.digest)
        return add_slot(self, queue, *arguments, **options)

    monkeypatch.setattr(Builder, "add_slot", noting)
    return digests


async def test_a_model_that_is_run_once_is_compiled_once(harness, faults):
    model = await harness.add(adder(34), Warmup())
    assert await harness.run(model, [0] * 4) == [34] * 4
    await harness.builds_ended()
    assert faults.count("builds") == 1


async def test_a_crowded_model_gains_batch_sizes(harness):
    model, rows = await harness.add(adder(1)), [[0] * 4] * 8
    assert (await harness.submit(model, rows[:2])).batch_rows == 1
    await harness.builds_ended()
    assert (await harness.submit(model, rows)).batch_rows == 8


@pytest.mark.parametrize(
    ("rehearse", "first_run", "later_runs", "largest"),
    [(True, 0.3, 0.3, 1), (False, 0.3, 0.3, 1), (True, 0.2, 0.2, 2), (True, 0.9, 0.2, 2)],
    ids=["slow", "slow and not yet run", "two rows fit", "slow only at first"],
)
async def test_no_batch_is_planned_to_take_more_than_half_the_time_limit(
    harness, engine, monkeypatch, no_compile_worker, rehearse, first_run, later_runs, largest
):
    """The times are fractions of the limit."""
    fractions = chain([first_run], repeat(later_runs))

    def collect(rehearsal):
        rehearsal.gpu_seconds = next(fractions) * rehearsal.slot.size * PATIENCE

    monkeypatch.setattr(Rehearsal, "collect", collect)
    model = await harness.add(adder(1), Warmup(rehearse=rehearse))
    engine.expect_traffic(model)
    await harness.builds_ended()
    await harness.submit(model, [[0] * 4] * 8)
    assert max(rows for _, rows in harness.batches) == largest


async def test_no_size_of_batch_waits_for_a_compilation(harness, faults):
    with faults.during("slow-batch-build"):
        model = await harness.add(adder(33), Warmup(rehearse=True))
        harness.engine.expect_traffic(model)
        await until(lambda: faults.count("held-builds"))
        for rows in range(1, 35):
            x = np.arange(rows * 4).reshape(rows, 4)
            assert await harness.run(model, x) == (x + 33).tolist()


async def test_new_shapes_take_turns_with_another_models_batch_sizes(harness, faults, monkeypatch):
    dynamic, other = await harness.add(doubler()), await harness.add(adder(1))
    order = note_further_slots(monkeypatch)
    await harness.run(dynamic, [0])  # so that its first further slot is a batch, which the fault holds
    with faults.during("slow-batch-build"):
        await harness.run(dynamic, np.zeros((2, 1)))
        await harness.run(other, np.zeros((2, 4)))
        for length in (2, 3, 4):  # each is used more recently than the other model
            await harness.run(dynamic, np.zeros((2, length)))
        await harness.run(other, np.zeros((2, 4)))
        await harness.run(dynamic, np.zeros((2, 5)))
    await until(lambda: len(order) >= 4)
    assert order[:4] == [dynamic, other, dynamic, other]


async def test_a_version_swap_goes_before_new_shapes(harness, engine, faults, monkeypatch):
    dynamic, new = await harness.add(doubler()), await harness.add(adder(1), Warmup())
    await harness.run(dynamic, [0])  # so that its first further slot is a batch, which the fault holds
    order = note_further_slots(monkeypatch)
    with faults.during("slow-batch-build"):
        await harness.run(dynamic, np.zeros((2, 1)))
        swap = asyncio.create_task(engine.load(new, warmup=Warmup(rehearse=True, batch_size=32)))
        await until(lambda: engine._batch_sizes._awaited)
        for length in (2, 3, 4):
            await harness.run(dynamic, np.zeros((2, length)))
    await swap
    assert order[:4] == [dynamic, new, new, new]


async def test_a_slow_batch_size_gives_way_to_a_version_swap_and_is_built_later(
    harness, engine, faults, monkeypatch, caplog, no_collector, no_compile_worker
):
    monkeypatch.setattr(batch_size_builder, "_GIVE_WAY_SECONDS", 0)
    slow, new = [await harness.add(adder(value), Warmup(rehearse=True)) for value in (1, 2)]
    order = note_further_slots(monkeypatch)
    with faults.during("slow-batch-build"):
        engine.expect_traffic(slow)
        await until(lambda: faults.count("held-builds"))
        swap = asyncio.create_task(engine.load(new, warmup=Warmup(batch_size=2)))
        await until(lambda: engine._batch_sizes._growth.interruption.is_set)
    await swap
    await harness.builds_ended()
    assert order[:2] == [slow, new]
    assert order.count(slow) == order.count(new) + 1
    assert "cannot build" not in caplog.text


async def test_nothing_more_is_built_after_a_drain(harness, engine, faults):
    model = await harness.add(adder(1))
    engine.drain()
    assert await harness.run(model, [[0] * 4] * 8) == [[1] * 4] * 8
    await harness.builds_ended()
    assert faults.count("builds") == 1
