import os
from dataclasses import replace

import numpy as np
import pytest

from tests.compiler import shorthand as s
from tests.compiler.assembly import assemble
from tests.compiler.programs import compile_vgf
from tests.support.tosa import Graph
from vgfserve.compiler import Budget, BudgetExceededError, DiskCache, Target
from vgfserve.runtime import Context, Session, Workload

X, WEIGHTS = s.integers((1, 1, 2, 128), np.float32), s.integers((256, 1, 1, 128), np.float32)
NO_TIME = Budget(deadline=0)  # enough to load a program, but not to compile one


def model(weights=WEIGHTS):
    graph = Graph()
    return assemble(graph, s.convolution(graph, graph.input(X.shape, "f32"), weights))


def is_cached(vgf, cache, **arguments):
    try:
        compile_vgf(vgf, cache=cache, budget=NO_TIME, **arguments)
    except BudgetExceededError:
        return False
    return True


def test_a_program_comes_back_as_it_was(tmp_path):
    compiled = compile_vgf(model(), cache=DiskCache(tmp_path))

    loaded = compile_vgf(model(), cache=DiskCache(tmp_path), budget=NO_TIME)

    assert loaded == compiled
    assert [constant.read() for constant in loaded.constants] == [
        constant.read() for constant in compiled.constants
    ]


def test_the_key_covers_weights_device_and_options(tmp_path):
    cache = DiskCache(tmp_path)
    compile_vgf(model(), cache=cache)

    assert is_cached(model(), cache)
    assert not is_cached(model(-WEIGHTS), cache)
    assert not is_cached(model(), cache, target=replace(Target(), loop_budget=100))
    assert not is_cached(model(), cache, batch=2)


def test_batch_sizes_share_their_weights(tmp_path):
    for batch in 1, 2, 4:
        compile_vgf(model(), cache=DiskCache(tmp_path), batch=batch)

    assert sum(path.stat().st_size >= WEIGHTS.nbytes for path in tmp_path.iterdir()) == 1


DAMAGE = {
    "emptied": lambda data, _: b"",
    "cut": lambda data, _: data[: len(data) // 2],
    "zeros": lambda data, _: bytes(4),
    "flipped": lambda data, _: data[:-9] + bytes([data[-9] ^ 1]) + data[-8:],
    "swapped": lambda _, other: other,
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_entry_is_rebuilt(tmp_path, caplog, damage):
    cache = DiskCache(tmp_path)
    expected = compile_vgf(model(), cache=cache)
    entries = {path: path.read_bytes() for path in tmp_path.iterdir()}
    # What is known about the weights is read only when a program is built.
    (facts,) = (path for path, data in entries.items() if b'"digest"' in data)
    (program,) = (path for path, data in entries.items() if b'"conv2d"' in data)

    for (path, data), other in zip(entries.items(), np.roll([*entries], 1), strict=True):
        if path == facts:
            program.unlink()
        path.write_bytes(DAMAGE[damage](data, entries[other]))
        caplog.clear()

        rebuilt = compile_vgf(model(), cache=cache)

        assert (rebuilt, rebuilt.constants[0].read()) == (expected, expected.constants[0].read())
        assert "damaged" in caplog.text
        assert path.read_bytes() == data


def test_a_context_gives_right_answers_from_a_cold_a_warm_and_a_damaged_cache(tmp_path):
    for state in "cold", "warm", "damaged":
        if state == "damaged":
            for path in tmp_path.iterdir():
                path.write_bytes(DAMAGE["flipped"](path.read_bytes(), None))
        with Context.create(backend="compute", cache_dir=tmp_path) as context:
            got = Session(context, Workload.from_vgf(model())).run({"input_0": X})["output_0"]

        np.testing.assert_array_equal(got, s.convolved(X, WEIGHTS), state)
        assert any(tmp_path.iterdir())


def test_the_least_recently_used_entries_make_room(tmp_path):
    cache = DiskCache(tmp_path, max_bytes=3500)
    for key in "abc":
        cache.put(key, bytes(1000))
        for path in tmp_path.iterdir():  # a second passes
            os.utime(path, (0, path.stat().st_mtime - 1))
    cache.get("a")

    cache.put("d", bytes(1000))

    assert [key for key in "abcd" if cache.get(key)] == ["a", "c", "d"]


def test_a_cache_that_cannot_be_written_only_warns(tmp_path, caplog):
    (tmp_path / "file").touch()

    assert compile_vgf(model(), cache=DiskCache(tmp_path / "file")) == compile_vgf(model())
    assert "cannot write to the cache" in caplog.text
