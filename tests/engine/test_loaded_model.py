"""A model's states, alone and as the engine moves it through them."""

import asyncio

import pytest

from tests.engine.harness import stalled, until
from tests.engine.models import adder, doubler
from vgfserve.engine.batch_queue import BatchQueue
from vgfserve.engine.loaded_model import LoadedModel, State
from vgfserve.engine.model_files import ModelFiles
from vgfserve.errors import NotFoundError
from vgfserve.protocol.engine import Warmup
from vgfserve.store.references import Reference
from vgfserve.store.store import Store


@pytest.fixture
def follow(harness):
    """A function that makes some moves on a new model, and returns its state after each."""
    digest = harness.put(adder(1))
    files, model = ModelFiles(harness.store, digest), LoadedModel(digest, None, lambda free: free())
    moves = {
        "open": lambda: model.set_files(files),
        "queue": lambda: model.add_queue(BatchQueue(model, "", ())),
        "evict": model.evict,
        "drain": model.drain,
        "close": model.close,
    }

    def follow(path):
        return " ".join(moves[move]() or model.state.name for move in path.split())

    assert model.state is State.OPENING
    yield follow
    files.close()
    vars(files).clear()  # pytest still holds `follow`, and so the mapping


@pytest.mark.parametrize(
    ("path", "states"),
    [
        ("open queue evict queue drain close", "OPEN RESIDENT OPEN RESIDENT DRAINING CLOSED"),
        ("queue open", "OPENING RESIDENT"),
        ("open evict drain close", "OPEN OPEN DRAINING CLOSED"),
        ("drain close", "DRAINING CLOSED"),
        ("drain open queue evict close", "DRAINING DRAINING DRAINING DRAINING CLOSED"),
    ],
)
def test_legal_paths(follow, path, states):
    assert follow(path) == states


@pytest.mark.parametrize(
    ("path", "move"),
    [
        ("", "close"),
        ("open", "close"),
        ("open queue", "close"),
        ("open", "open"),
        ("drain", "drain"),
        ("drain close", "drain"),
        ("drain close", "close"),
        ("drain close", "queue"),
        ("drain close", "open"),
    ],
)
def test_an_illegal_move_raises(follow, path, move):
    follow(path)
    with pytest.raises(RuntimeError, match="cannot"):
        follow(move)


async def test_requests_queue_while_their_model_opens(harness, engine, faults, monkeypatch):
    model = await harness.add(adder(1))
    with stalled(monkeypatch, Store, "find") as opening:
        answers = [harness.run(model, [x] * 4) for x in range(3)]
        await until(opening.is_set)
        assert ((await engine.status()).queue_depth, faults.count("builds")) == (3, 0)
    assert await asyncio.gather(*answers) == [[1] * 4, [2] * 4, [3] * 4]
    assert (await engine.status()).cache_misses == 1


async def test_a_model_that_cannot_open_fails_its_requests_and_is_tried_anew(harness, engine):
    model = await harness.add(adder(1))
    harness.store.delete(Reference(digest=model))
    for result in await asyncio.gather(*(harness.submit(model, [0] * 4) for _ in range(2))):
        assert isinstance(result.error, NotFoundError)
    assert not (await engine.status()).open_models
    harness.put(adder(1))
    assert await harness.run(model, [0] * 4) == [1] * 4


async def test_a_model_unloaded_while_it_opens_answers_and_closes(harness, engine, monkeypatch, no_collector):
    model = await harness.add(adder(1))
    with stalled(monkeypatch, Store, "find") as opening:
        answer = harness.run(model, [0] * 4)
        await until(opening.is_set)
        engine.unload(model)
    assert await answer == [1] * 4
    await harness.all_freed()


async def test_a_load_that_is_given_up_while_it_opens_leaves_nothing(harness, engine, monkeypatch):
    model = harness.put(adder(1))
    with stalled(monkeypatch, Store, "find") as opening:
        loading = asyncio.create_task(engine.load(model, warmup=Warmup()))
        await until(opening.is_set)
        loading.cancel()
        engine.unload(model)
    await harness.builds_ended()
    await harness.all_freed()


async def test_a_model_unloaded_under_a_sequence_closes_after_it(harness, engine, no_collector):
    model = await harness.add(adder(1), Warmup(rehearse=True))
    sequence = harness.open_feedback(model, {"x": "y"})
    engine.unload(model)
    harness.store.delete(Reference(digest=model))
    assert [await harness.run(model, {}, sequence=sequence) for _ in range(2)] == [[1] * 4, [2] * 4]
    assert harness.open_files()
    last = harness.run(model, {}, sequence=sequence)
    engine.close_sequence(sequence)
    assert await last == [3] * 4
    await harness.all_freed()


async def test_a_draining_model_and_its_successor_live_side_by_side(harness, engine):
    model = await harness.add(adder(1))
    sequence = harness.open_feedback(model, {"x": "y"})
    assert await harness.run(model, {}, sequence=sequence) == [1] * 4
    engine.unload(model)
    assert await harness.run(model, [5] * 4) == [6] * 4
    assert (await engine.status()).cache_models == 2
    engine.close_sequence(sequence)
    status = await engine.status()
    assert (status.cache_models, status.open_models) == (1, {model})


async def test_files_stay_open_for_a_thread_whose_caller_has_left(harness, engine, monkeypatch):
    model = await harness.add(doubler())
    closed, close = [], ModelFiles.close
    monkeypatch.setattr(ModelFiles, "close", lambda files: closed.append(close(files)))
    with stalled(monkeypatch, ModelFiles, "verify") as reading:
        sizing = asyncio.create_task(engine.output_shapes(model, "forward", (("x", (4,)),)))
        await until(reading.is_set)
        sizing.cancel()
        await asyncio.wait([sizing])
        engine.unload(model)
        await engine._cache.freed()
        assert not closed
    await until(lambda: closed)
