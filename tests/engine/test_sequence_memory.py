"""Sequences' slabs: who shares one, and what happens when memory is short."""

import asyncio

import pytest

from tests.engine.harness import spy
from tests.engine.models import adder
from tests.engine.tally import BATCHED, TALLY, Tally, counts, open_tallies
from vgfserve.engine import builder
from vgfserve.engine.batch_queue import BatchQueue
from vgfserve.errors import (
    LimitError,
)
from vgfserve.protocol.engine import Warmup
from vgfserve.runtime import OutOfDeviceMemoryError
from vgfserve.runtime._build import state

# Each test ends by unloading, which must let go of a program's file without waiting for a collection.
pytestmark = pytest.mark.usefixtures("no_collector", "no_compile_worker")


async def test_sequences_share_batches_within_a_slab(harness, slab_of):
    slab_of(2)
    model = await harness.add(TALLY, BATCHED)
    a, b, c, d, e = await open_tallies(harness, model, 5)
    await harness.builds_ended()

    results = await asyncio.gather(*(each.add(each.number, 0) for each in (a, c, b, e, d)))

    assert [result.batch_rows for result in results] == [2, 2, 2, 1, 2]


async def test_a_sequence_keeps_its_model_from_eviction(start):
    harness = start(cache_bytes=1)
    tally = await Tally.open(harness, await harness.add(TALLY))
    await tally.add(1, 0)
    other = await harness.add(adder(1))
    assert await harness.run(other, [0] * 4) == [1] * 4
    assert (await harness.engine.status()).cache_models == 2
    await tally.add(1, 0)
    assert await harness.run(other, [0] * 4) == [1] * 4

    tally.close()

    assert (await harness.engine.status()).cache_models == 1
    await (await Tally.open(harness, tally.model)).read()


async def test_state_that_finds_no_room_refuses_the_sequence(start, slab_of):
    slab_of(2)
    harness = start(max_model_device_bytes=1024)
    model = await harness.add(TALLY, Warmup())
    tallies = []
    with pytest.raises(LimitError, match=r"close a sequence: .*limit on device memory"):
        for _ in range(32):
            tallies += await open_tallies(harness, model, 1)
    assert await counts(harness.engine) == (len(tallies), {})
    await asyncio.gather(*(each.add(each.number, 0) for each in tallies))
    tallies[0].close()
    await (await Tally.open(harness, model)).read()


@pytest.mark.parametrize("in_sequence", [False, True], ids=["call", "sequence"])
async def test_a_slab_that_finds_no_memory_evicts_idle_models(harness, engine, monkeypatch, in_sequence):
    model = await harness.add(TALLY, Warmup())
    for amount in 1, 2:
        await harness.add(adder(amount), Warmup())
    allocate = state.allocate_spans

    def allocate_if_alone(*arguments):
        if engine._cache.evictions < 2:
            raise OutOfDeviceMemoryError("the device is out of memory")
        return allocate(*arguments)

    monkeypatch.setattr(state, "allocate_spans", allocate_if_alone)
    tally = await Tally.open(harness, model) if in_sequence else Tally(harness, model)
    await tally.add(1, 0)
    assert (await engine.status()).cache_models == 1


async def test_a_call_whose_slab_never_finds_memory_fails_alone(harness, monkeypatch, slab_of):
    slab_of(1)
    monkeypatch.setattr(builder, "_MEMORY_WAIT_SECONDS", 0)
    model = await harness.add(TALLY, Warmup())
    tally, plain = await Tally.open(harness, model), Tally(harness, model)

    def refuse(*_):
        raise OutOfDeviceMemoryError("the device is out of memory")

    monkeypatch.setattr(state, "allocate_spans", refuse)
    failing, answer = plain.submit([1], [0]), tally.add(2, 0)
    assert isinstance((await failing).error, LimitError)
    await answer
    tally.close()
    await plain.add(1, 0)


async def test_a_further_session_allocates_no_slab_of_one_slot(harness, engine, monkeypatch, slab_of):
    slab_of(1)
    model = await harness.add(TALLY, Warmup(rehearse=True))
    tallies = await open_tallies(harness, model, 2)
    new_slabs, sessions = spy(monkeypatch, state.Slab, "__init__"), spy(monkeypatch, BatchQueue, "add_slot")

    await asyncio.gather(*(each.add(1, 0) for each in tallies))
    await harness.builds_ended()

    assert (len(sessions), len(new_slabs)) == (1, 0)
    await asyncio.gather(*(each.add(each.number, 1) for each in tallies))
