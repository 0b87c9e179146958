"""The cache's bounds: open files, shapes, bytes and the count of models."""

import asyncio
import threading

from tests.engine.harness import spy, until
from tests.engine.models import adder, doubler
from vgfserve.engine import cache
from vgfserve.engine.slot import Slot
from vgfserve.protocol.engine import Warmup


async def is_built(harness, model, x=(0, 0, 0, 0)):
    """Whether a request finds its queue. It has one afterwards."""
    misses = (await harness.engine.status()).cache_misses
    await harness.run(model, list(x))
    return (await harness.engine.status()).cache_misses == misses


async def test_few_models_stay_open_with_nothing_on_the_device(harness, engine, monkeypatch):
    monkeypatch.setattr(cache, "_MAX_OPEN", 3)
    built = await harness.add(adder(100), Warmup())
    models = [await harness.add(adder(value)) for value in range(10)]
    for model in models:
        await engine.load(model)
    assert (await engine.status()).open_models == {built, *models[-3:]}
    await asyncio.gather(*map(engine.load, models))
    assert len((await engine.status()).open_models) == 4
    await until(lambda: len(harness.open_files()) == 2 * 4)
    assert await harness.run(models[0], [1] * 4) == [1] * 4


async def test_a_dynamic_model_runs_at_more_shapes_than_are_kept(harness):
    model = await harness.add(doubler())
    lengths = range(1, cache.MAX_SHAPES + 4)
    for length in lengths:
        assert await harness.run(model, [length] * length) == [2 * length] * length
    for length in lengths[3:]:
        assert await is_built(harness, model, [0] * length)
    assert not await is_built(harness, model, [0] * 3)
    assert await harness.run(model, [21]) == [42]


async def test_the_least_recently_used_model_leaves_when_there_are_too_many(start):
    harness = start(max_loaded_models=2)
    first, second = [await harness.add(adder(value), Warmup()) for value in (1, 2)]
    await harness.run(first, [0] * 4)
    third = await harness.add(adder(3), Warmup())
    status = await harness.engine.status()
    assert (status.cache_models, status.cache_evictions) == (2, 1)
    assert [await is_built(harness, model) for model in (first, third, second)] == [True, True, False]


async def test_models_leave_when_they_take_too_many_bytes(start):
    harness = start(cache_bytes=2_000_000)
    for value in range(5):
        await harness.add(adder(value, 65536), Warmup())
        status = await harness.engine.status()
        assert 0 < status.cache_bytes <= status.cache_limit_bytes == 2_000_000
    assert 0 < status.cache_evictions == 5 - status.cache_models


async def test_the_newest_model_stays_even_if_it_is_too_large(start):
    harness = start(cache_bytes=1)
    old, new = [await harness.add(adder(value), Warmup()) for value in (1, 2)]
    assert [await is_built(harness, model) for model in (new, new, old)] == [True, True, False]


async def test_a_busy_model_leaves_only_once_it_is_idle(start):
    harness = start(max_loaded_models=1)
    busy = await harness.add(adder(1), Warmup())
    sequence = harness.open_feedback(busy, {"x": "y"})
    await harness.run(busy, {}, sequence=sequence)
    await harness.add(adder(2), Warmup())
    assert (await harness.engine.status()).cache_models == 2
    harness.engine.close_sequence(sequence)
    assert (await harness.engine.status()).cache_models == 1


async def test_many_sequences_do_not_make_batches_trim_the_cache(harness, monkeypatch):
    model = await harness.add(adder(1), Warmup())
    sequences = [harness.open_feedback(model, {"x": "y"}) for _ in range(cache.MAX_SHAPES + 2)]
    for sequence in sequences:
        await harness.run(model, {}, sequence=sequence)
    trims, evictions = spy(monkeypatch, cache.Cache, "trim"), spy(monkeypatch, cache.Cache, "evict_shapes")
    for sequence in sequences:
        assert await harness.run(model, {}, sequence=sequence) == [2] * 4
        assert await is_built(harness, model)
    assert trims + evictions == []


async def test_a_slot_that_is_freed_during_a_build_is_not_counted_afterwards(harness, engine, monkeypatch):
    model = await harness.add(adder(1), Warmup())
    before, may_close = (await engine.status()).cache_bytes, threading.Event()
    monkeypatch.setattr(Slot, "close", lambda slot, close=Slot.close: may_close.wait() and close(slot))
    for _ in range(2):
        sequence = harness.open_feedback(model, {"x": "y"})
        await harness.run(model, {}, sequence=sequence)
        engine.close_sequence(sequence)
    after = (await engine.status()).cache_bytes
    may_close.set()
    assert after == before
