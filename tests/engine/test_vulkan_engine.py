"""Methods, sequences and status, as the protocol promises them."""

import asyncio
import pickle

import pytest

from tests.engine.harness import until
from tests.engine.models import adder, doubler
from vgfserve.errors import InvalidRequestError, NotFoundError
from vgfserve.protocol.engine import Warmup


async def test_an_unknown_method_is_refused(harness, engine):
    model = await harness.add(adder(1))
    error = (await harness.submit(model, [0] * 4, method="decode")).error
    assert isinstance(error, InvalidRequestError)
    assert "no method 'decode'" in str(error)
    with pytest.raises(InvalidRequestError, match="no method 'decode'"):
        await engine.output_shapes(model, "decode", ())


async def test_an_unknown_or_closed_sequence_is_refused(harness, engine):
    model = await harness.add(adder(1))
    engine.close_sequence(closed := harness.open_feedback(model, {"x": "y"}))
    for sequence in (closed, 1000):
        assert isinstance((await harness.submit(model, [0] * 4, sequence=sequence)).error, NotFoundError)


async def test_sequences_keep_their_own_state_and_order_and_free_their_slots(harness, engine):
    model = await harness.add(adder(1), Warmup())
    before = await engine.status()
    sequences = [harness.open_feedback(model, {"x": "y"}) for _ in range(6)]
    answers = [
        harness.run(model, inputs, sequence=sequence)
        for step in range(4)
        for sequence in sequences
        for inputs in [[100 * sequence] * 4 if step == 2 else {}]
    ]
    found = [values[0] for values in await asyncio.gather(*answers)]
    for index, sequence in enumerate(sequences):
        assert found[index::6] == [1, 2, 100 * sequence + 1, 100 * sequence + 2]
        engine.close_sequence(sequence)
    assert (await engine.status()).cache_bytes == before.cache_bytes
    await until(lambda: harness.context.memory_used == before.memory_used)


async def test_a_sequence_keeps_its_shapes(harness):
    model = await harness.add(doubler())
    sequence = harness.open_feedback(model, {"x": "y"})
    assert await harness.run(model, [1, 2], sequence=sequence) == [2, 4]
    assert "keeps its shapes" in str((await harness.submit(model, [1], sequence=sequence)).error)


async def test_a_sequence_that_is_opened_again_starts_anew(harness, engine):
    model = await harness.add(adder(1))
    for _ in range(2):
        engine.open_feedback(7, model, {"x": "y"})
        assert await harness.run(model, {}, sequence=7) == [1] * 4
    engine.close_sequence(7)
    engine.unload(model)
    await harness.all_freed()


async def test_output_shapes_are_found_without_a_build(harness, engine, faults):
    assert await engine.output_shapes(harness.put(doubler()), "forward", (("x", (5,)),)) == {"y": (5,)}
    assert (faults.count("builds"), harness.context.memory_used) == (0, 0)


async def test_a_status_is_a_copy(harness, engine):
    await harness.add(adder(1), Warmup())
    status = await engine.status()
    before = pickle.dumps(status)
    await harness.add(adder(2), Warmup())
    assert pickle.dumps(status) == before
    later = await engine.status()
    assert [sum(each.compile_seconds.counts) for each in (status, later)] == [1, 2]
