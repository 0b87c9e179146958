import os
import random

import pytest

from vgfserve.errors import LimitError
from vgfserve.frontend.arena import Arena
from vgfserve.protocol.board import create_shared_memory, map_shared_memory

MIB = 1 << 20


@pytest.fixture
def descriptor():
    descriptor = create_shared_memory("test", 64 * MIB)
    yield descriptor
    os.close(descriptor)


@pytest.fixture
def arena(descriptor):
    return Arena(map_shared_memory(os.dup(descriptor)))


def test_no_two_requests_overlap_and_all_room_comes_back(arena):
    generator, taken = random.Random(0), {}
    for _ in range(3000):
        if taken and generator.random() < 0.5:
            start = generator.choice(list(taken))
            arena.give_back(start, taken.pop(start))
        else:
            size = generator.choice([0, 1, 63, 64, generator.randrange(100_000)])
            start = arena.take(size)
            assert start not in taken
            assert all(start + size <= other or other + length <= start for other, length in taken.items())
            taken[start] = size
    for start, size in taken.items():
        arena.give_back(start, size)
    assert arena.take(64 * MIB - 1) == 0
    with pytest.raises(LimitError, match="--max-queued-bytes"):
        arena.take(0)


def test_pages_go_back_once_they_have_been_idle_and_those_in_use_never(arena, descriptor):
    size = 20 * MIB + 1
    kept, freed = arena.take(size), arena.take(size)
    arena.memory[: freed + size] = b"x" * (freed + size)
    arena.give_back(freed, size)
    arena.trim()
    assert 512 * os.fstat(descriptor).st_blocks > 2 * size
    for _ in range(3):
        arena.trim()
    assert 512 * os.fstat(descriptor).st_blocks < size + 3 * MIB
    assert arena.memory[kept : kept + size] == b"x" * size


@pytest.mark.parametrize("size", [0, 128 * MIB])
def test_no_process_can_resize_it(descriptor, size):
    with pytest.raises(PermissionError):
        os.ftruncate(descriptor, size)
