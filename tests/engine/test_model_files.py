"""What reading a model costs, and what becomes of one whose file changes."""

import os

import pytest

from tests.engine.harness import spy
from tests.engine.models import adder, doubler
from vgfserve.errors import DamagedError, InvalidRequestError, PreconditionError
from vgfserve.protocol.engine import Warmup
from vgfserve.store import blobs


def flip_last_byte(path):
    data = path.read_bytes()
    stamp = path.stat().st_ctime_ns
    while path.stat().st_ctime_ns == stamp:  # the file system's clock is coarse
        with path.open("r+b") as file:
            file.write(data[:-1] + bytes([data[-1] ^ 1]))


async def test_describing_keeps_nothing(harness, engine, no_collector):
    data = adder(1)
    description = await engine.describe(harness.put(data))
    assert (description.size, description.methods["forward"].inputs[0].shape) == (len(data), (4,))
    assert not harness.open_files()
    assert not (await engine.status()).open_models


@pytest.mark.parametrize("call", ["describe", "load"])
@pytest.mark.parametrize(
    ("data", "error"),
    [(b"", InvalidRequestError), (adder(1)[:200], InvalidRequestError), (doubler(None), PreconditionError)],
    ids=["empty", "cut", "unbound"],
)
async def test_a_refusal_keeps_no_file_open(harness, engine, no_collector, call, data, error):
    with pytest.raises(error):
        await getattr(engine, call)(harness.put(data))
    await harness.all_freed()


async def test_sequences_and_batch_sizes_do_not_hash_the_file_again(harness, engine, faults, monkeypatch):
    model = await harness.add(adder(1), Warmup())
    hashes = spy(monkeypatch, blobs, "_hash")
    for _ in range(3):
        assert await harness.run(model, {}, sequence=harness.open_feedback(model, {"x": "y"})) == [1] * 4
    await engine.load(model, warmup=Warmup(rehearse=True, batch_size=8))
    assert faults.count("builds") > 4
    assert not hashes


@pytest.mark.parametrize("damage", [flip_last_byte, lambda path: os.truncate(path, 100)], ids=["flip", "cut"])
async def test_a_file_that_changes_while_open_is_caught_and_can_be_replaced(harness, engine, faults, damage):
    model = await harness.add(adder(1), Warmup())
    damage(harness.store.blobs.path(model))
    result = await harness.submit(model, {}, sequence=harness.open_feedback(model, {"x": "y"}))
    assert isinstance(result.error, DamagedError)
    assert (faults.count("builds"), (await engine.status()).open_models) == (1, set())
    harness.put(adder(1))
    assert await harness.run(model, [0] * 4) == [1] * 4


async def test_loading_again_replaces_a_damaged_copy(harness, engine):
    model = await harness.add(adder(1))
    await engine.load(model)
    flip_last_byte(harness.store.blobs.path(model))
    await harness.add(adder(1), Warmup())
    assert await harness.run(model, [0] * 4) == [1] * 4
