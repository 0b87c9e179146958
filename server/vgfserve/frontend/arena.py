"""The shared memory in which one front end's requests and answers lie, for any engine to read and write."""

import mmap
from bisect import bisect_left
from contextlib import suppress

from vgfserve.errors import LimitError

_ALIGNMENT = 64
_ALWAYS_KEPT_BYTES = 4 << 20


class Arena:
    """Hands out the lowest room that fits, so that the same few pages are used again and again."""

    def __init__(self, mapping: mmap.mmap) -> None:
        self.memory = memoryview(mapping)
        self._mapping = mapping
        self._starts, self._ends = [0], [len(mapping)]  # of the free stretches, in order
        self._reach = 0  # the end of what has been used since the last `trim`
        self._touched = 0  # and of what may hold pages from before

    def take(self, size: int) -> int:
        """Where the room starts."""
        size = _aligned(size)
        starts, ends = self._starts, self._ends
        for index, start in enumerate(starts):
            if (end := start + size) <= ends[index]:
                if end == ends[index]:
                    del starts[index], ends[index]
                else:
                    starts[index] = end
                if end > self._reach:
                    self._reach = end
                return start
        raise LimitError(f"the server is overloaded: it lacks {size} bytes in one piece (--max-queued-bytes)")

    def give_back(self, start: int, size: int) -> None:
        end = start + _aligned(size)
        starts, ends = self._starts, self._ends
        index = bisect_left(starts, start)
        if index < len(starts) and starts[index] == end:
            end = ends[index]
            del starts[index], ends[index]
        if index and ends[index - 1] == start:
            ends[index - 1] = end
        else:
            starts.insert(index, start)
            ends.insert(index, end)

    def trim(self) -> None:
        """Returns to the system the pages that nothing has needed since the last call."""
        kept = -(-max(self._reach, _ALWAYS_KEPT_BYTES) // mmap.PAGESIZE) * mmap.PAGESIZE
        if self._touched > kept:
            with suppress(OSError):  # gVisor cannot
                self._mapping.madvise(mmap.MADV_REMOVE, kept, self._touched - kept)
        self._touched = self._reach
        size = len(self._mapping)
        self._reach = self._starts[-1] if self._ends[-1:] == [size] else size


def _aligned(size: int) -> int:
    return size + _ALIGNMENT - size % _ALIGNMENT  # never 0, so that no two requests have one start
