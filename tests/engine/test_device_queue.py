"""Work that the event loop polls, its passing to threads, and who is blamed when the device fails."""

import asyncio
import weakref
from collections import deque
from dataclasses import replace

import numpy as np
import pytest

from tests.engine.harness import arrays_of, until
from tests.engine.models import adder, doubler
from vgfserve.errors import DeviceFaultError, LimitError, UnavailableError
from vgfserve.protocol.engine import Warmup
from vgfserve.protocol.tensors import Payload
from vgfserve.runtime import OutOfDeviceMemoryError, StagedExecution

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
async def test_a_fault_under_a_rehearsal_is_blamed_on_its_model(harness, engine, faults, fault, words):
    innocent, guilty = await harness.add(adder(1), Warmup()), harness.put(adder(2))
    with faults.during("slow-device"):
        loading = asyncio.create_task(engine.load(guilty, warmup=Warmup(rehearse=True)))
        await until(lambda: faults.count("held-waits"))
        behind = harness.submit(innocent, [0] * 4)
        await until(lambda: faults.count("submits") == 2)
        faults.set(fault)
    with pytest.raises(DeviceFaultError, match=words):
        await loading
    assert isinstance((await behind).error, UnavailableError)
    assert harness.store.quarantine.suspects() == {guilty}
    assert [words in reason for reason in harness.losses] == [True]


@FAULTS
async def test_a_rehearsal_is_not_blamed_for_the_batch_before_it(harness, engine, faults, fault, words):
    guilty, innocent = await harness.add(adder(1), Warmup()), harness.put(adder(2))
    with faults.during("slow-device"):
        running = harness.submit(guilty, [0] * 4)
        await until(lambda: faults.count("held-waits"))
        loading = asyncio.create_task(engine.load(innocent, warmup=Warmup(rehearse=True)))
        await until(lambda: faults.count("submits") == 2)
        faults.set(fault)
    assert isinstance((await running).error, DeviceFaultError)
    with pytest.raises(UnavailableError, match=words):
        await loading
    assert harness.store.quarantine.suspects() == {guilty}


async def test_a_loss_that_shows_at_a_submit_is_blamed_on_what_was_running(harness, faults):
    guilty, innocent = [await harness.add(adder(value), Warmup()) for value in (1, 2)]
    with faults.during("slow-device"):
        running = harness.submit(guilty, [0] * 4)
        await until(lambda: faults.count("held-waits"))
        faults.set("lose-on-submit")
        assert isinstance((await harness.submit(innocent, [0] * 4)).error, UnavailableError)
        assert isinstance((await running).error, DeviceFaultError)
    assert harness.store.quarantine.suspects() == {guilty}


async def test_after_a_fault_other_models_are_sent_to_another_replica(harness, engine, faults):
    guilty, other = await harness.add(adder(1), Warmup()), await harness.add(doubler())
    faults.set("lose-on-submit")
    await harness.submit(guilty, [0] * 4)
    assert isinstance((await harness.submit(other, [0] * 4)).error, UnavailableError)
    with pytest.raises(UnavailableError, match="was lost"):
        await engine.output_sizes(other, "forward", (("x", (4,)),))
    with pytest.raises(UnavailableError, match="was lost"):
        await engine.load(other, warmup=Warmup())
    assert len(harness.losses) == 1


async def test_a_batch_that_fails_harms_no_other_and_keeps_no_bytes(harness, monkeypatch, no_collector):
    def submit(*arguments, **options):
        raise OutOfDeviceMemoryError("no room for commands")

    model, x = await harness.add(adder(1), Warmup()), np.zeros(16, np.uint8)
    with monkeypatch.context() as patch:
        patch.setattr(StagedExecution, "submit", submit)
        result = await harness.send(replace(harness.request(model, [0] * 4), data=[Payload(x.data)]))
    assert isinstance(result.error, LimitError)
    assert await harness.run(model, [1] * 4) == [2] * 4
    x = weakref.ref(x)
    assert x() is None
