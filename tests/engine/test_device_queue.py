"""Work that the event loop polls, its passing to threads, and what is reported when the device fails."""

import asyncio
import math
import threading
import weakref
from collections import deque
from dataclasses import replace

import numpy as np
import pytest

from tests.engine.harness import arrays_of, stalled, until
from tests.engine.models import adder
from vgfserve.engine import batch, device_queue, model_files
from vgfserve.engine.slot import Slot
from vgfserve.errors import CancelledError, LimitError
from vgfserve.gpu.pace import Pace
from vgfserve.protocol.engine import Warmup
from vgfserve.runtime import DeviceTimeoutError, OutOfDeviceMemoryError, StagedExecution
from vgfserve.runtime._context.context import device_of

FAULTS = pytest.mark.parametrize(("fault", "words"), [("hang-on-wait", "hung"), ("lose-on-wait", "was lost")])


async def test_a_batch_that_outlasts_the_poll_is_answered_by_a_thread(harness, faults):
    model = await harness.add(adder(60))

    async def was_polled_first():
        polls, waits = faults.count("held-polls"), faults.count("held-waits")
        with faults.during("slow-device"):
            first = harness.run(model, [1] * 4)
            await until(lambda: faults.count("held-waits") > waits)
            second = harness.run(model, [2] * 4)
        assert [await first, await second] == [[61] * 4, [62] * 4]
        return faults.count("held-polls") > polls

    for _ in range(2):  # the loop polls again after a thread has had a batch
        while not await was_polled_first():  # a model is polled once it is known to be quick
            await harness.run(model, [0] * 4)


async def test_small_and_large_requests_mix(harness):
    """Of these rows the loop polls for 1 or 3, only copies 17 in, and leaves 40 wholly to threads."""
    model = await harness.add(adder(61, 8192), Warmup(rehearse=True))
    harness.engine.expect_traffic(model)

    async def stream(in_flight):
        random, sent = np.random.default_rng(in_flight), deque()
        sizes = list(random.choice([1, 1, 1, 1, 1, 3, 17, 40], 30))
        while sizes or sent:
            while sizes and len(sent) < in_flight:
                x = random.integers(0, 1 << 30, (sizes.pop(), 8192), np.int32)
                sent.append((x, harness.submit(model, x)))
            x, answer = sent.popleft()
            assert np.array_equal(arrays_of(await answer)["y"], x + 61)

    await asyncio.gather(*map(stream, (1, 2, 3)))


async def test_a_device_that_outruns_the_loop_does_not_keep_it_from_others(start, faults):
    harness = start(max_batch_size=1)
    model, other = await harness.add(adder(62)), await harness.add(adder(1), Warmup())
    with faults.during("quick-device"):
        while not faults.count("quick-polls"):
            await harness.run(model, [0] * 4)
        before = faults.count("quick-polls")
        harness.submit(model, np.zeros((30_000, 4)))  # small enough to be polled, and a batch for each row
        await until(lambda: faults.count("quick-polls") > before)
        assert await harness.run(other, [0] * 4) == [1] * 4
        assert (await harness.engine.status()).queue_depth == 1, "the flood is still going"


@FAULTS
@pytest.mark.parametrize("first", ["rehearsal", "request"])
async def test_only_what_hangs_at_the_head_of_the_queue_is_named(
    harness, engine, faults, fault, words, first
):
    warm, cold = await harness.add(adder(1), Warmup()), harness.put(adder(2))
    starts = {
        "rehearsal": lambda: asyncio.create_task(engine.load(cold, warmup=Warmup(rehearse=True))),
        "request": lambda: harness.submit(warm, [0] * 4),
    }
    with faults.during("slow-device"):
        started = [starts.pop(first)()]
        await until(lambda: faults.count("held-waits"))
        started += [start() for start in starts.values()]
        await until(lambda: faults.count("submits") == 2)
        faults.set(fault)
    await asyncio.gather(*started, return_exceptions=True)
    loss = harness.losses[0]
    assert words in loss.reason
    assert loss.active == {warm, cold}
    assert loss.hung == ("" if fault == "lose-on-wait" else warm if first == "request" else cold)


async def test_a_hang_names_nobody_if_another_model_may_have_got_ahead(harness, faults, monkeypatch):
    """The rehearsal's thread submits first, and is slow to pass it on to be waited for."""
    bystander, guilty = await harness.add(adder(1), Warmup()), harness.put(adder(2))
    start, released = Slot.start_on_zeros, threading.Event()
    monkeypatch.setattr(Slot, "start_on_zeros", lambda slot: (start(slot), released.wait()))
    loading = asyncio.create_task(harness.engine.load(guilty, warmup=Warmup(rehearse=True)))
    await until(lambda: faults.count("submits"))
    faults.set("hang-on-wait")
    await harness.submit(bystander, [0] * 4)
    released.set()
    await asyncio.gather(loading, return_exceptions=True)
    assert (harness.losses[0].hung, harness.losses[0].active) == ("", {bystander, guilty})


async def test_a_loss_that_shows_at_a_submit_is_reported(harness, faults):
    model = await harness.add(adder(1), Warmup())
    faults.set("lose-on-submit")
    await harness.submit(model, [0] * 4)
    assert [(loss.hung, loss.active) for loss in harness.losses] == [("", {model})]


@pytest.mark.parametrize("isolated", [0, 1])
async def test_a_suspect_has_the_device_to_itself(harness, engine, faults, isolated):
    models = [await harness.add(adder(value), Warmup()) for value in (1, 2)]
    engine.isolate(frozenset([models[isolated]]))
    with faults.during("slow-device"):
        answers = [harness.run(model, [0] * 4) for model in models]
        await until(lambda: faults.count("held-waits"))
        assert (await engine.status()).queue_depth == 0
        assert (harness.activity.read(), faults.count("submits")) == ({models[0]}, 1)
    assert await asyncio.gather(*answers) == [[1] * 4, [2] * 4]


async def test_a_first_run_on_a_cpu_has_time_to_generate_its_code(start, monkeypatch):
    harness, limits, wait = start(max_run_seconds=7, max_compile_seconds=50), [], device_queue._wait
    monkeypatch.setattr(StagedExecution, "done", lambda _: False)
    monkeypatch.setattr(device_queue, "_wait", lambda work, limit: (limits.append(limit), wait(work, limit)))
    model = await harness.add(adder(1))
    for _ in range(2):
        await harness.run(model, [0] * 4)
    assert limits == [57 if harness.context.info.is_cpu else 7, 7]


async def test_a_suspension_is_not_a_hang(harness, monkeypatch):
    """However long it lasts, it shows as one wait that has timed out."""
    model, timeouts, wait = (
        await harness.add(adder(1), Warmup()),
        [DeviceTimeoutError()],
        StagedExecution.wait,
    )

    def suspended(*arguments):
        if timeouts:
            raise timeouts.pop()
        wait(*arguments)

    monkeypatch.setattr(StagedExecution, "wait", suspended)
    assert await harness.run(model, [0] * 4) == [1] * 4
    assert (timeouts, harness.losses) == ([], [])


async def test_a_model_is_on_record_while_it_is_read_and_built(harness, faults, monkeypatch):
    model = harness.put(adder(1))
    with faults.during("slow-build"):
        with stalled(monkeypatch, model_files, "map_workload") as reached:
            loading = asyncio.create_task(harness.engine.load(model, warmup=Warmup()))
            await until(reached.is_set)
            assert harness.building.read() == {model}
        await until(lambda: faults.count("held-builds"))
        assert harness.building.read() == {model}
    await loading


async def test_a_cancelled_request_is_answered_only_once_the_device_is_done_with_its_memory(harness, faults):
    request = harness.request(await harness.add(adder(1), Warmup()), [0] * 4)
    with faults.during("slow-device"):
        answer = harness.send(request)
        await until(lambda: faults.count("held-waits"))
        harness.cancel(request)
        await harness.engine.status()
        assert not answer.done()
    assert isinstance((await answer).error, CancelledError)


async def test_a_batch_that_fails_harms_no_other_and_keeps_no_bytes(harness, monkeypatch, no_collector):
    def submit(*arguments, **options):
        raise OutOfDeviceMemoryError("no room for commands")

    model, x = await harness.add(adder(1), Warmup()), np.zeros(32, np.uint8)
    with monkeypatch.context() as patch:
        patch.setattr(StagedExecution, "submit", submit)
        error = (await harness.send(replace(harness.request(model, [0] * 4), memory=x.data))).error
    assert isinstance(error, LimitError)
    assert await harness.run(model, [1] * 4) == [2] * 4
    x = weakref.ref(x)
    assert x() is None


async def test_the_loop_submits_neither_a_long_run_nor_one_behind_it(harness, faults, monkeypatch):
    device_of(harness.context).device.pace = Pace(1, 30e-6)
    monkeypatch.setattr(batch, "POLL_SECONDS", 0)  # so that threads wait for every run
    size = 32_768
    long, short = await harness.add(adder(63, size), Warmup()), await harness.add(adder(1), Warmup())
    on_loop, submit = [], StagedExecution.submit

    def watch(*arguments, **options):
        on_loop.append(threading.current_thread() is threading.main_thread())
        submit(*arguments, **options)

    monkeypatch.setattr(StagedExecution, "submit", watch)
    assert await harness.run(short, [1] * 4) == [2] * 4
    with faults.during("slow-device"):
        first = harness.run(long, [1] * size)
        await until(lambda: faults.count("held-waits"))
        second = harness.run(short, [2] * 4)
        await until(lambda: len(on_loop) == 3)
    assert [await first, await second] == [[64] * size, [3] * 4]
    assert on_loop == [True, False, False]


async def test_a_hang_that_holds_up_a_long_runs_submit_is_reported(start, monkeypatch):
    monkeypatch.setattr(batch, "POLL_SECONDS", math.inf)  # so that it seems quick, as on a fast GPU
    harness, size = start(max_run_seconds=0.2), 32_768
    device_of(harness.context).device.pace = Pace(1, 30e-6)
    model = await harness.add(adder(63, size), Warmup())
    assert await harness.run(model, [1] * size) == [64] * size
    with stalled(monkeypatch, StagedExecution, "submit") as reached:
        answer = harness.submit(model, [1] * size)
        await until(lambda: harness.losses)
    await answer
    assert reached.is_set()
    assert harness.losses[0].hung == model
    assert "--max-run-seconds" in harness.losses[0].reason
