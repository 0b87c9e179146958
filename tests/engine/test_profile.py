"""Timing kernels on a device that is serving."""

import asyncio

import pytest

from tests.engine.harness import until
from tests.engine.models import adder, doubler, shader
from tests.engine.tally import TALLY, open_tallies
from vgfserve.engine import profile
from vgfserve.errors import DeviceFaultError, InvalidRequestError, LimitError, PreconditionError
from vgfserve.gpu.submission import Stopwatch
from vgfserve.protocol.engine import Warmup
from vgfserve.protocol.models import RUN

pytestmark = pytest.mark.usefixtures("no_collector", "no_compile_worker")


@pytest.fixture(autouse=True)
def brief(monkeypatch):
    monkeypatch.setattr(profile, "_WARM_UP_SECONDS", 0)
    monkeypatch.setattr(profile, "_MAX_RUNS", 3)


async def footprint(harness):
    status = await harness.engine.status()
    return status.cache_bytes, status.cache_evictions, harness.context.object_count


async def test_each_kernel_is_timed_and_nothing_is_left_or_counted(harness, engine):
    model = await harness.add(adder(1, 4096), Warmup())
    before = await footprint(harness)
    for rows in 5, 1:
        found = await engine.profile(model, RUN, rows, ())
        (kernel,) = found.kernels
        assert found.batch_size == rows
        assert 0 < kernel.gpu_seconds <= found.gpu_seconds
        assert await footprint(harness) == before
    assert not harness.batches


async def test_a_dynamic_model_is_timed_at_the_shapes_given(harness, engine):
    model = await harness.add(doubler())
    small, large = await asyncio.gather(
        *(engine.profile(model, RUN, 1, (("x", (n,)),)) for n in (2, 1 << 16))
    )
    assert small.kernels[0].grid < large.kernels[0].grid
    with pytest.raises(InvalidRequestError):
        await engine.profile(model, RUN, 1, (("x", (2, 2)),))


@pytest.mark.parametrize(("capacity", "rows"), [(1, 1), (2, 2)])
async def test_live_sequences_keep_their_state(harness, engine, slab_of, capacity, rows):
    slab_of(capacity)
    model = await harness.add(TALLY)
    tallies = await open_tallies(harness, model, 2)
    await asyncio.gather(*(tally.load([5, 6, 7, 8]) for tally in tallies))
    await asyncio.gather(engine.profile(model, "load", rows, ()), *(tally.add(1, 0) for tally in tallies))
    await engine.profile(model, "load", rows, ())
    await asyncio.gather(*(tally.read() for tally in tallies))
    with pytest.raises(InvalidRequestError, match=f"largest batch here is {capacity}"):
        await engine.profile(model, "load", rows + 1, ())


@pytest.mark.parametrize(
    ("settings", "error", "words"),
    [
        ({"max_batch_size": 31}, InvalidRequestError, "--max-batch-size"),
        ({"cache_bytes": 1 << 19}, LimitError, "--cache-bytes"),
        ({"max_model_device_bytes": 1 << 19}, LimitError, "limit"),
    ],
)
async def test_a_batch_over_a_limit_is_refused(start, settings, error, words):
    harness = start(**settings)
    model = await harness.add(adder(1, 4096), Warmup())
    before = await footprint(harness)
    with pytest.raises(error, match=words):
        await harness.engine.profile(model, RUN, 32, ())
    assert await footprint(harness) == before
    assert (await harness.engine.profile(model, RUN, 2, ())).kernels


async def test_a_batch_that_could_pass_for_a_hang_is_not_run(start):
    harness = start(max_batch_size=1 << 30, cache_bytes=1 << 60)
    with pytest.raises(LimitError, match="--max-run-seconds"):
        await harness.engine.profile(await harness.add(adder(1)), RUN, 1 << 30, ())


async def test_a_shader_is_never_run_on_zeros(harness, engine, faults, glslang):
    model = await harness.add(shader("while (x[i] == 0) y[i]++;"))
    with pytest.raises(PreconditionError, match="has shaders"):
        await engine.profile(model, RUN, 1, ())
    assert faults.count("submits") == 0


async def test_a_device_with_no_timestamps_says_so(harness, engine, monkeypatch):
    for name in "mark", "publish":
        monkeypatch.setattr(Stopwatch, name, lambda *_: None)
    with pytest.raises(PreconditionError, match="no timestamps"):
        await engine.profile(await harness.add(adder(1)), RUN, 1, ())


async def test_a_hang_is_blamed_on_the_model(harness, engine, faults):
    model = await harness.add(adder(1))
    with faults.during("hang-on-wait"), pytest.raises(DeviceFaultError):
        await engine.profile(model, RUN, 1, ())
    assert harness.losses[0].hung == model


@pytest.mark.parametrize(("fault", "held"), [("slow-build", "held-builds"), ("slow-device", "held-waits")])
async def test_one_that_is_cancelled_and_unloaded_stops_and_frees_all(harness, engine, faults, fault, held):
    model = await harness.add(adder(1), Warmup())
    with faults.during(fault):
        task = asyncio.create_task(engine.profile(model, RUN, 1, ()))
        await until(lambda: faults.count(held))
        task.cancel()
        await asyncio.wait([task])
        engine.unload(model)
    del task
    await harness.all_freed()
    assert faults.count("submits") == (fault == "slow-device")


async def test_a_request_that_needs_its_memory_waits_for_it(start, faults):
    """A slot takes 16 bytes for each element, so the limit holds two of these and not three."""
    harness, length = start(max_model_device_bytes=40 << 12), 1 << 12
    model = await harness.add(doubler())
    await harness.run(model, [1] * length)
    with faults.during("slow-device"):
        waits = faults.count("held-waits")
        task = asyncio.create_task(harness.engine.profile(model, RUN, 1, (("x", (length,)),)))
        await until(lambda: faults.count("held-waits") > waits)
        builds = faults.count("builds")
        answer = harness.run(model, [2] * (length + 1))
        await until(lambda: faults.count("builds") > builds and not harness.building.read())
    assert await answer == [4] * (length + 1)
    assert (await task).kernels
    assert faults.count("builds") == builds + 2
