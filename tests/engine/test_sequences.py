"""Sequences with state: the order of their calls, and how they end."""

import asyncio
import time

import numpy as np
import pytest

from tests.engine.harness import arrays_of, spy, stalled, until
from tests.engine.models import adder
from tests.engine.tally import BATCHED, TALLY, Tally, counts, open_tallies
from tests.support.programs import assert_results, load_case
from vgfserve.errors import (
    ExpiredError,
    InvalidRequestError,
    NotFoundError,
    PreconditionError,
    SequenceEndedError,
)
from vgfserve.gpu import submission
from vgfserve.gpu.device import Device
from vgfserve.protocol.engine import SequenceEnd, Warmup
from vgfserve.runtime import hosting

# Each test ends by unloading, which must let go of a program's file without waiting for a collection.
pytestmark = pytest.mark.usefixtures("no_collector", "no_compile_worker")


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


@pytest.mark.parametrize("cancelled", [0, 1], ids=["queued", "behind another"])
async def test_no_call_runs_after_one_that_was_cancelled_unstarted(harness, engine, cancelled):
    tally = await Tally.open(harness, await harness.add(TALLY, Warmup()))
    requests = [tally.request([1], [0]) for _ in range(3)]
    answers = [harness.send(request) for request in requests]

    harness.cancel(requests[cancelled])

    for answer in answers[1 - cancelled], answers[2]:
        assert isinstance((await answer).error, SequenceEndedError)
    assert (harness.batches, await counts(engine)) == ([], (0, {SequenceEnd.CANCELLED: 1}))


async def test_an_expired_sequence_gives_up_its_model(start):
    harness = start(max_sequence_idle_seconds=0.01)
    model = await harness.add(TALLY)
    tally = await Tally.open(harness, model)
    harness.engine.unload(model)
    await harness.all_freed()
    await tally.assert_ended("expired")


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


async def test_a_program_that_cannot_run_is_refused_as_it_warms(harness):
    with pytest.raises(PreconditionError, match="method 'forward': it has control flow"):
        await harness.add(load_case("programs", "control_flow").program, Warmup())


async def test_sequences_go_on_in_a_drain(harness, engine):
    tally = await Tally.open(harness, await harness.add(TALLY))
    await tally.add(1, 0)
    engine.drain()
    await tally.read()
