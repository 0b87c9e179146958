"""The few numbers that all of a server's processes share, and that outlive whoever wrote them.

Each cell has one writer, so nothing is locked, and a process that is killed blocks no other.
"""

import fcntl
import mmap
import os
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

_DIGEST_BYTES = len("sha256:") + 64
_ACTIVITY_BYTES = 32 * _DIGEST_BYTES  # further models go unrecorded, and so are never blamed


def create_shared_memory(name: str, size: int) -> int:
    """A descriptor of zeros, which take memory only once touched.

    Unlike a file in /dev/shm it has no name by which a client could reach it, and no 64 MB limit in a
    container. The seals keep its size, so no mapping of it can fault.
    """
    descriptor = os.memfd_create(name, os.MFD_CLOEXEC | os.MFD_ALLOW_SEALING)
    os.ftruncate(descriptor, size)
    fcntl.fcntl(descriptor, fcntl.F_ADD_SEALS, fcntl.F_SEAL_SHRINK | fcntl.F_SEAL_GROW | fcntl.F_SEAL_SEAL)
    return descriptor


def map_shared_memory(descriptor: int) -> mmap.mmap:
    """Takes the descriptor over."""
    with open(descriptor, "rb"):
        return mmap.mmap(descriptor, 0)


class Tally:
    """One process's share of a server-wide count."""

    __slots__ = ("_cells", "_index")

    def __init__(self, cells: memoryview, index: int) -> None:
        self._cells, self._index = cells, index

    @property
    def own(self) -> int:
        return self._cells[self._index]

    @property
    def total(self) -> int:
        return sum(self._cells)

    def add(self, amount: int) -> None:
        self._cells[self._index] += amount

    def add_within(self, amount: int, limit: int) -> bool:
        """It adds first and looks second, so of two that race for the last room, one at least is refused."""
        self._cells[self._index] += amount
        if sum(self._cells) <= limit:
            return True
        self._cells[self._index] -= amount
        return False


class Activity:
    """The models that an engine is working on: the suspects, should it crash. Belongs to the event loop."""

    def __init__(self, memory: memoryview) -> None:
        self._cells = [memory[at : at + _DIGEST_BYTES] for at in range(0, len(memory), _DIGEST_BYTES)]
        self._free = list(self._cells)
        self._taken: dict[str, memoryview] = {}
        self._counts = Counter[str]()

    def enter(self, digest: str) -> None:
        self._counts[digest] += 1
        if digest not in self._taken and self._free:
            cell = self._taken[digest] = self._free.pop()
            cell[:] = digest.encode()

    def leave(self, digest: str) -> None:
        if others := self._counts.pop(digest) - 1:
            self._counts[digest] = others
        elif (cell := self._taken.pop(digest, None)) is not None:
            cell[0] = 0
            self._free.append(cell)

    @contextmanager
    def of(self, digest: str) -> Iterator[None]:
        self.enter(digest)
        try:
            yield
        finally:
            self.leave(digest)

    def read(self) -> frozenset[str]:
        return frozenset(str(cell, "ascii") for cell in self._cells if cell[0])

    def clear(self) -> None:
        for cell in self._cells:
            cell[0] = 0


class Activities(NamedTuple):
    running: Activity  # on the device
    building: Activity  # being read, checked or built


class Board:
    """Each row has a cell for each front end, or for each engine."""

    def __init__(self, descriptor: int, front_ends: int, engines: int) -> None:
        """Takes the descriptor over."""
        rest = memoryview(map_shared_memory(descriptor))

        def take(size: int) -> memoryview:
            nonlocal rest
            taken, rest = rest[:size], rest[size:]
            return taken

        self.queued_bytes, self.streams = (take(8 * front_ends).cast("q") for _ in range(2))
        # For each engine, the rows that wait for it and the sequences that live in it.
        self.backlogs = [take(8 * front_ends).cast("q") for _ in range(engines)]
        self.sequences, self.batches = (take(8 * engines).cast("q") for _ in range(2))
        self.activities = [
            Activities(Activity(take(_ACTIVITY_BYTES)), Activity(take(_ACTIVITY_BYTES)))
            for _ in range(engines)
        ]

    @staticmethod
    def create_memory(front_ends: int, engines: int) -> int:
        size = 8 * (2 + engines) * front_ends + engines * 2 * (8 + _ACTIVITY_BYTES)
        return create_shared_memory("vgf-board", size)

    def clear_front_end(self, index: int) -> None:
        """Once it has ended."""
        for row in (self.queued_bytes, self.streams, *self.backlogs):
            row[index] = 0

    def clear_engine(self, index: int) -> None:
        """Once it has ended."""
        self.sequences[index] = self.batches[index] = 0
        for activity in self.activities[index]:
            activity.clear()
