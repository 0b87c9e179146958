"""Sequences with state: their order, their end, what they hold, and that none ever sees another's."""

import asyncio
import random
import time

import numpy as np
import pytest

from tests.engine.harness import arrays_of, spy, stalled, until
from tests.engine.models import adder
from tests.engine.tally import INITIAL, TALLY, Tally
from tests.support.programs import assert_results, load_case
from vgfserve.engine import batch_size_builder, builder
from vgfserve.engine.batch import Batch
from vgfserve.engine.batch_queue import BatchQueue
from vgfserve.engine.sequences import Sequence
from vgfserve.errors import (
    DeviceFaultError,
    ExpiredError,
    InvalidRequestError,
    LimitError,
    NotFoundError,
    PreconditionError,
    SequenceEndedError,
    UnavailableError,
)
from vgfserve.gpu import submission
from vgfserve.gpu.device import Device
from vgfserve.protocol.engine import SequenceEnd, Warmup
from vgfserve.runtime import OutOfDeviceMemoryError, hosting
from vgfserve.runtime._build import state

# Each test ends by unloading, which must let go of a program's file without waiting for a collection.
pytestmark = pytest.mark.usefixtures("no_collector")

BATCHED = Warmup(rehearse=True, batch_size=8)


@pytest.fixture(autouse=True)
def no_compile_worker(monkeypatch):
    """Starting one would take longer than the rest of a test."""
    monkeypatch.setattr(batch_size_builder, "_QUICK_BUILD_SECONDS", float("inf"))


@pytest.fixture
def slab_of(monkeypatch):
    """A function that sets how many sequences a slab holds."""
    return lambda capacity: monkeypatch.setattr(state, "_MAX_CAPACITY", capacity)


async def open_tallies(harness, model, count):
    return [await Tally.open(harness, model) for _ in range(count)]


async def counts(engine):
    """Those open, and those ended by reason."""
    status = await engine.status()
    assert status.sequences_started == status.sequences_open + sum(status.sequences_ended.values())
    return status.sequences_open, status.sequences_ended


async def test_methods_share_a_sequences_state_and_other_requests_start_afresh(harness):
    model = await harness.add(TALLY)
    first, second = await open_tallies(harness, model, 2)
    plain = Tally(harness, model)
    for step in range(2):
        await asyncio.gather(first.add(1, 0), second.load([5, 6, 7, step]), plain.add(9, 1), plain.read())
        await asyncio.gather(first.read(), second.add(2**40, -1))
    assert await harness.run(model, ([[1], [2]], [[0], [3]])) == [[11, 20, 30, 40], [10, 20, 30, 42]]


async def test_a_prompt_and_its_tokens_give_pytorchs_results(harness):
    case = load_case("programs", "prefill_and_decode")
    model = await harness.add(case.program, Warmup(rehearse=True))
    number = await harness.open_sequence(model)
    answers = [harness.submit(model, x.arguments, method=x.method, sequence=number) for x in case.calls]
    for call, answer in zip(case.calls, answers, strict=True):
        assert_results(list(arrays_of(await answer).values()), call.results)


async def test_a_token_is_one_submit_and_creates_and_records_nothing(harness, monkeypatch):
    case = load_case("programs", "decoder")
    model = await harness.add(case.program, Warmup(rehearse=True))
    number = await harness.open_sequence(model)
    submits, real = [], submission.vk

    class Watched:
        def __getattr__(self, name):
            submits.extend([name] if name.startswith("vkQueueSubmit") else [])
            return getattr(real, name)

    monkeypatch.setattr(submission, "vk", Watched())
    for step, call in enumerate(case.calls, 1):
        answer = await harness.submit(model, call.arguments, method="forward", sequence=number)
        assert_results(list(arrays_of(answer).values()), call.results)
        assert len(submits) == step  # the first one also resets the slot
        if step == 1:
            other_calls = spy(monkeypatch, Device, "call")
    assert not other_calls


async def test_a_sequence_has_one_call_on_the_device_at_a_time(harness, engine, faults):
    model = await harness.add(TALLY, BATCHED)
    await harness.builds_ended()
    tally, before = await Tally.open(harness, model), faults.count("submits")
    with faults.during("slow-device"):
        answers = [tally.add(1, 0), tally.read(), tally.load([1, 2, 3, 4]), tally.add(2, 0), tally.add(3, 0)]
        await until(lambda: faults.count("held-waits"))
        assert (faults.count("submits") - before, (await engine.status()).queue_depth) == (1, 4)
    await asyncio.gather(*answers)
    assert harness.batches == [(model, 1)] * 5


async def test_sequences_share_batches_within_a_slab(harness, slab_of):
    slab_of(2)
    model = await harness.add(TALLY, BATCHED)
    a, b, c, d, e = await open_tallies(harness, model, 5)
    await harness.builds_ended()

    results = await asyncio.gather(*(each.add(each.number, 0) for each in (a, c, b, e, d)))

    assert [result.batch_rows for result in results] == [2, 2, 2, 1, 2]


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


async def test_an_index_out_of_range_ends_its_own_sequence_alone(harness, engine):
    model = await harness.add(TALLY, BATCHED)
    await harness.builds_ended()
    tallies = await open_tallies(harness, model, 8)
    bad = tallies.pop(3)

    answers = [each.add(1, 3) for each in tallies[:3]]
    failing, behind = bad.submit([1000], [4]), bad.submit(method="read")
    results = await asyncio.gather(*answers, *(each.add(1, 0) for each in tallies[3:]))

    assert {result.batch_rows for result in results} == {8}
    assert isinstance((await failing).error, InvalidRequestError)
    assert "an index is outside [-4, 3]" in str((await failing).error)
    assert isinstance((await behind).error, SequenceEndedError)
    await bad.assert_ended("an index is outside")
    assert await counts(engine) == (7, {SequenceEnd.FAILED: 1})
    await asyncio.gather(*(each.read() for each in (*tallies, await Tally.open(harness, model))))


async def test_an_index_out_of_range_fails_one_request_of_a_shared_batch(harness):
    good, bad, _ = load_case("programs", "classifier").calls
    model = await harness.add(load_case("programs", "classifier").program, BATCHED)
    await harness.builds_ended()
    rows = tuple(map(np.stack, zip(*[good.arguments] * 5, bad.arguments, strict=True)))

    first, failed, last = await asyncio.gather(
        *(harness.submit(model, each) for each in (good.arguments, rows, good.arguments))
    )

    assert str(failed.error).startswith("row 5: ")
    for result in first, last:
        assert result.batch_rows == 8
        assert_results(list(arrays_of(result).values()), good.results)


async def test_a_call_that_fails_before_it_starts_leaves_the_state(harness):
    tally = await Tally.open(harness, await harness.add(TALLY))
    await tally.add(1, 0)
    for answer, kind in [
        (tally.submit([1], [0], deadline=time.monotonic() - 1), ExpiredError),
        (tally.submit([1], [0], method="write"), InvalidRequestError),
        (tally.submit([[1], [1]], [[0], [0]]), InvalidRequestError),
    ]:
        assert isinstance((await answer).error, kind)
    await tally.read()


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


@pytest.mark.parametrize("cancelled", [0, 1], ids=["queued", "behind another"])
async def test_no_call_runs_after_one_that_was_cancelled_unstarted(harness, engine, cancelled):
    tally = await Tally.open(harness, await harness.add(TALLY, Warmup()))
    requests = [tally.request([1], [0]) for _ in range(3)]
    answers = [harness.send(request) for request in requests]

    harness.cancel(requests[cancelled])

    for answer in answers[1 - cancelled], answers[2]:
        assert isinstance((await answer).error, SequenceEndedError)
    assert (harness.batches, await counts(engine)) == ([], (0, {SequenceEnd.CANCELLED: 1}))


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


async def test_an_expired_sequence_gives_up_its_model(start):
    harness = start(max_sequence_idle_seconds=0.01)
    model = await harness.add(TALLY)
    tally = await Tally.open(harness, model)
    harness.engine.unload(model)
    await harness.all_freed()
    await tally.assert_ended("expired")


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


async def test_a_sequence_outlasts_the_deletion_of_its_model(harness, engine):
    model = await harness.add(TALLY)
    tally = await Tally.open(harness, model)
    await tally.add(1, 0)
    engine.unload(model)
    for folder in "blobs", "models":
        for path in (harness.store.root / folder).iterdir():
            path.unlink()

    await tally.read()  # a method that is only now built

    with pytest.raises(NotFoundError):
        await Tally.open(harness, model)
    tally.close()
    await harness.all_freed()
    assert await counts(engine) == (0, {SequenceEnd.CLOSED: 1})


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


async def test_a_sequence_that_is_closed_while_it_opens_gives_its_slot_back(harness, engine, monkeypatch):
    model = await harness.add(TALLY)
    with stalled(monkeypatch, hosting, "open_slot") as reached:
        opening = asyncio.create_task(engine.open_sequence(1, model))
        await until(reached.is_set)
        opening.cancel()
        engine.close_sequence(1)
        engine.unload(model)
    await harness.all_freed()
    assert await counts(engine) == (0, {})


async def test_a_model_without_state_has_sequences_too(harness):
    model = await harness.add(adder(1))
    number = await harness.open_sequence(model)
    for _ in range(2):
        assert await harness.run(model, [1] * 4, method="forward", sequence=number) == [2] * 4


async def test_a_program_that_cannot_run_is_refused_as_it_warms(harness, no_collector):
    with pytest.raises(PreconditionError, match="method 'forward': it has control flow"):
        await harness.add(load_case("programs", "control_flow").program, Warmup())


async def test_a_lost_device_fails_every_call_of_every_sequence(harness, faults):
    model = await harness.add(TALLY, Warmup())
    running, idle = await open_tallies(harness, model, 2)
    faults.set("lose-on-wait")

    results = await asyncio.gather(*(running.submit([1], [0]) for _ in range(3)))

    assert all(isinstance(result.error, DeviceFaultError) for result in results)
    assert isinstance((await idle.submit(method="read")).error, UnavailableError)
    with pytest.raises(UnavailableError):
        await Tally.open(harness, model)
    assert len(harness.losses) == 1


async def test_sequences_go_on_in_a_drain(harness, engine):
    tally = await Tally.open(harness, await harness.add(TALLY))
    await tally.add(1, 0)
    engine.drain()
    await tally.read()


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
