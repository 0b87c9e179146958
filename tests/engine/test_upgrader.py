"""Answering from a provisional program, and swapping the full one in."""

import numpy as np
import pytest

from tests.engine.harness import spy, until
from tests.engine.models import adder
from tests.engine.tally import TALLY, Tally
from tests.support import slow_kernels
from vgfserve.compiler import compile as compiling
from vgfserve.protocol.engine import Warmup
from vgfserve.runtime import CompiledExecution, Workload, hosting
from vgfserve.runtime._build import provisional

SIZE = 4096
X, Y = list(range(SIZE)), list(range(5, SIZE + 5))

pytestmark = pytest.mark.usefixtures("no_collector", "no_compile_worker")


@pytest.fixture(autouse=True)
def planted(faults, monkeypatch):
    slow_kernels.plant(faults.folder, monkeypatch.setattr)


def slots_of(harness, model):
    return [slot for queue in harness.engine._cache.models[model].queues for slot in queue.slots]


def kernels_in_use(harness, model):
    [slot] = slots_of(harness, model)
    return hosting.programs_of(slot.execution.plan)[0].kernels


async def test_the_full_program_takes_over_while_a_batch_is_on_the_device(harness, engine, faults):
    with faults.during("slow-full-build"):
        model = await harness.add(adder(5, SIZE), Warmup())
        assert await harness.run(model, X) == Y
        quick, before = kernels_in_use(harness, model), await engine.status()
        assert before.pending_upgrades == 1
        faults.set("slow-device")
        in_flight = harness.submit(model, X)
        await until(lambda: faults.count("held-waits"))
    await until(lambda: faults.count("submits") == 3)  # the new slot's rehearsal
    faults.clear("slow-device")
    assert await harness.values(in_flight) == Y
    await harness.builds_ended()

    full, after = kernels_in_use(harness, model), await engine.status()
    with CompiledExecution(harness.context, Workload.from_vgf(adder(5, SIZE))) as library:
        assert quick != full == hosting.programs_of(library.compile())[0].kernels
    assert await harness.run(model, X) == Y
    assert (after.pending_upgrades, after.cache_bytes) == (0, before.cache_bytes)
    await until(lambda: harness.context.memory_used == before.memory_used)

    engine.unload(model)
    await harness.all_freed()
    await engine.load(model, warmup=Warmup())
    assert not slots_of(harness, model)[0].is_provisional, "the disk cache has the full pipelines"
    assert faults.count("full-builds") == 1


async def test_a_leased_slot_is_freed_only_after_its_batch(harness, engine, faults):
    with faults.during("slow-full-build"):
        model = await harness.add(adder(5, SIZE), Warmup())
        [queue], before = engine._cache.models[model].queues, harness.context.memory_used
        leased = queue._free[1].pop()
    await harness.builds_ended()
    leased.execution.run()
    queue.give_back(leased, 0)
    await until(lambda: harness.context.memory_used == before)
    assert queue._free[1] == queue.slots != [leased]


async def test_sequences_and_streams_keep_their_state_through_a_swap(harness, faults):
    with faults.during("slow-full-build"):
        tally = await Tally.open(harness, await harness.add(TALLY))
        await tally.add(3, 1)
        model = await harness.add(adder(1))
        stream = harness.open_feedback(model, {"x": "y"})
        assert await harness.run(model, {}, sequence=stream) == [1] * 4
    await harness.builds_ended()
    assert not any(slot.is_provisional for slot in slots_of(harness, tally.model))
    await tally.add(4, 1)
    assert await harness.run(model, {}, sequence=stream) == [2] * 4
    assert await harness.run(model, [0] * 4) == [1] * 4
    assert sorted(slot.is_provisional for slot in slots_of(harness, model)) == [False, True]


@pytest.mark.parametrize("leaving", ["unloaded", "evicted"])
async def test_a_model_leaves_without_waiting_for_its_full_program(start, faults, caplog, leaving):
    harness = start()
    with faults.during("slow-full-build"):
        model = await harness.add(adder(1), Warmup())
        await until(lambda: faults.count("full-builds"))
        if leaving == "unloaded":
            harness.engine.unload(model)
            await harness.all_freed()
        else:
            assert harness.engine._cache.evict_oldest(spare=None)
            await until(lambda: not harness.context.memory_used)
        assert (await harness.engine.status()).pending_upgrades == 0
    assert "fastest kernels" not in caplog.text


async def test_the_provisional_program_serves_on_if_the_full_one_fails(harness, faults, caplog):
    with faults.during("failing-full-build"):
        model = await harness.add(adder(1), Warmup())
        await harness.builds_ended()
    assert "cannot build the fastest kernels" in caplog.text
    assert await harness.run(model, [0] * 4) == [1] * 4
    assert (await harness.engine.status()).pending_upgrades == 0


async def test_a_program_that_cannot_gain_is_compiled_once(harness, faults, monkeypatch):
    monkeypatch.setattr(provisional, "has_slow_rival", lambda kernel: False)
    compiles = spy(monkeypatch, compiling, "_compile")
    model = await harness.add(adder(1), Warmup())
    assert await harness.run(model, np.zeros(4)) == [1] * 4
    await harness.builds_ended()
    assert (len(compiles), faults.count("builds"), faults.count("full-builds")) == (1, 1, 0)
