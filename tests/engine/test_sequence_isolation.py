"""A sequence never sees another's state, whatever happened to its slot before."""

import asyncio
import random

import pytest

from tests.engine.harness import spy, stalled, until
from tests.engine.tally import BATCHED, INITIAL, TALLY, Tally, counts, open_tallies
from vgfserve.engine.batch import Batch
from vgfserve.engine.sequences import Sequence
from vgfserve.errors import (
    InvalidRequestError,
    LimitError,
    NotFoundError,
)
from vgfserve.protocol.engine import SequenceEnd, Warmup
from vgfserve.runtime import hosting
from vgfserve.runtime._build import state

# Each test ends by unloading, which must let go of a program's file without waiting for a collection.
pytestmark = pytest.mark.usefixtures("no_collector", "no_compile_worker")


async def test_padding_rows_change_no_state(harness, engine, monkeypatch):
    monkeypatch.setattr(engine._scheduler, "_max_padding", 4)  # as on a GPU
    model = await harness.add(TALLY, BATCHED)
    await harness.builds_ended()
    tallies = await open_tallies(harness, model, 8)
    for _ in range(2):  # each execution of 8 rows is left with those of a full batch
        await asyncio.gather(*(each.add(each.number, 1) for each in tallies))

    results = await asyncio.gather(*(each.add(1000, 2) for each in tallies[5:]))

    assert [result.batch_rows for result in results] == [3] * 3
    await asyncio.gather(*(each.read() for each in tallies))


async def test_a_slot_that_is_used_again_starts_from_the_initial_values(harness, engine, slab_of):
    slab_of(1)
    model = await harness.add(TALLY, Warmup(rehearse=True))
    size = (await engine.status()).cache_bytes
    for first_call in Tally.read, lambda tally: tally.add(1, 1), Tally.read:
        tally = await Tally.open(harness, model)
        await first_call(tally)
        await tally.load([7, 7, 7, 7])
        assert (await engine.status()).cache_bytes == size  # so there is only the one slot
        tally.close()
    await Tally(harness, model).read()
    assert isinstance((await tally.submit(method="read")).error, NotFoundError)
    assert await counts(engine) == (0, {SequenceEnd.CLOSED: 3})


async def test_a_cancel_on_the_device_keeps_the_slot_until_the_fence(
    harness, engine, faults, monkeypatch, slab_of
):
    slab_of(1)
    model = await harness.add(TALLY, Warmup(rehearse=True))
    tally, new_slabs = await Tally.open(harness, model), spy(monkeypatch, state.Slab, "__init__")
    with faults.during("slow-device"):
        harness.send(request := tally.request([1000], [0]))
        await until(lambda: faults.count("held-waits"))
        harness.cancel(request)
        await tally.assert_ended("cancelled")
        meanwhile = await Tally.open(harness, model)
        assert len(new_slabs) == 1
        answer = meanwhile.add(1, 0)
    await answer

    await (await Tally.open(harness, model)).read()
    assert len(new_slabs) == 1
    assert await counts(engine) == (2, {SequenceEnd.CANCELLED: 1})


async def test_a_cancelled_call_that_reaches_the_device_late_changes_no_other_state(
    harness, monkeypatch, slab_of
):
    slab_of(1)
    monkeypatch.setattr(hosting, "submits_quickly", lambda *_: False)  # so a thread submits it
    model = await harness.add(TALLY, Warmup())
    tally = await Tally.open(harness, model)
    start = Batch.start
    with stalled(monkeypatch, Batch, "start") as reached:
        harness.send(request := tally.request([1000], [0]))
        await until(reached.is_set)
        monkeypatch.setattr(Batch, "start", start)  # others overtake it
        harness.cancel(request)
        tally.close()
        successor = await Tally.open(harness, model)
        await successor.load([1, 2, 3, 4])
    await until(lambda: len(harness.batches) == 2)
    await successor.read()


async def test_a_cancel_before_a_shared_batch_is_submitted_leaves_each_row_its_own_state(
    harness, monkeypatch
):
    monkeypatch.setattr(hosting, "submits_quickly", lambda *_: False)  # so a thread submits it
    model = await harness.add(TALLY, BATCHED)
    await harness.builds_ended()
    cancelled, neighbour = await open_tallies(harness, model, 2)
    with stalled(monkeypatch, Batch, "start") as reached:
        harness.send(request := cancelled.request([1000], [0]))
        answer = neighbour.add(1, 1)
        await until(reached.is_set)
        harness.cancel(request)
        cancelled.close()
    assert (await answer).batch_rows == 2
    await neighbour.read()


async def test_an_idle_sequence_expires_and_leaves_nothing_to_the_next(start, slab_of, monkeypatch):
    slab_of(1)
    harness, loop, timers = (
        start(max_sequences=1, max_sequence_idle_seconds=77),
        asyncio.get_running_loop(),
        [],
    )
    call_later = loop.call_later

    def note_timer(seconds, callback, *arguments):
        timer = call_later(seconds, callback, *arguments)
        if isinstance(getattr(callback, "__self__", None), Sequence):
            assert seconds == 77
            timers.append((timer, lambda: callback(*arguments)))
        return timer

    def running():
        return [expire for timer, expire in timers if not timer.cancelled()]

    monkeypatch.setattr(loop, "call_later", note_timer)
    model = await harness.add(TALLY)
    tally = await Tally.open(harness, model)
    assert len(running()) == 1
    answers = [tally.add(1, 0), tally.load([7, 7, 7, 7])]
    assert not running()  # however long its calls take
    await asyncio.gather(*answers)
    with pytest.raises(LimitError, match="--max-sequences"):
        await Tally.open(harness, model)

    [expire] = running()
    expire()

    await tally.assert_ended("expired after 77 s with no call (--max-sequence-idle-seconds)")
    await (await Tally.open(harness, model)).read()
    tally.close()
    assert await counts(harness.engine) == (1, {SequenceEnd.EXPIRED: 1})


async def test_a_sequence_keeps_its_version_and_state_through_a_swap(harness, engine):
    old = await harness.add(TALLY, Warmup(rehearse=True))
    before = await Tally.open(harness, old)
    await before.add(1, 0)

    new = await harness.add(TALLY + bytes(4), Warmup(rehearse=True, replaces=old))
    engine.unload(old)
    after, rolled_back = await Tally.open(harness, new), await Tally.open(harness, old)

    for amount in 2, 3:
        await asyncio.gather(before.add(amount, 0), after.add(amount, 1), rolled_back.add(amount, 2))
    assert (await engine.status()).cache_models == 3
    before.close()
    assert (await engine.status()).cache_models == 2
    await asyncio.gather(after.read(), rolled_back.read())


@pytest.mark.parametrize("capacity", [1, 8])
async def test_many_sequences_at_random_agree_with_python(harness, engine, monkeypatch, slab_of, capacity):
    slab_of(capacity)
    monkeypatch.setattr(engine._scheduler, "_max_padding", 4)
    model = await harness.add(TALLY, BATCHED)

    def some_call(tally, choose):
        if (draw := choose.random()) < 0.7:
            return tally.add(choose.randrange(2**40), choose.randrange(-4, 4))
        return tally.read() if draw < 0.9 else tally.load(choose.sample(range(1000), 4))

    async def user(choose):
        for _ in range(8):
            tally = await Tally.open(harness, model)
            for _ in range(choose.randrange(4)):
                caller = tally if choose.random() < 0.8 else Tally(harness, model)
                await asyncio.gather(*(some_call(caller, choose) for _ in range(choose.randint(1, 3))))
            match choose.choice(["close", "fail", "cancel"]):
                case "fail":
                    assert isinstance((await tally.submit([1], [4])).error, InvalidRequestError)
                    await tally.assert_ended("failed")
                case "cancel":
                    answer = harness.send(request := tally.request([-1], [0]))
                    for _ in range(choose.randrange(6)):
                        await asyncio.sleep(0)
                    if not answer.done():
                        harness.cancel(request)
                        await tally.assert_ended("cancelled")
            tally.close()

    await asyncio.gather(*(user(random.Random(seed)) for seed in range(20)))

    still_open, ended = await counts(engine)
    assert (still_open, sum(ended.values()), len(ended)) == (0, 160, 3)
    assert (max(rows for _, rows in harness.batches) > 1) == (capacity > 1)
    assert await harness.run(model, (), method="read") == INITIAL
