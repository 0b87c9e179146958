"""What the store's folders have in common."""

import os
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

from vgfserve.store.references import DIGEST, DIGEST_PREFIX

_Value = TypeVar("_Value")

_MAX_REMEMBERED = 1 << 17


class Stamp(NamedTuple):
    """Differs once a file has been written, replaced, renamed or linked."""

    inode: int
    size: int
    changed_ns: int

    @classmethod
    def of(cls, status: os.stat_result) -> "Stamp":
        return cls(status.st_ino, status.st_size, status.st_ctime_ns)


class Remembered(Generic[_Value]):
    """What was learned by reading files, for as long as they are unchanged. Thread-safe."""

    def __init__(self) -> None:
        self._by_inode: dict[int, tuple[Stamp, _Value]] = {}

    def get(self, status: os.stat_result) -> _Value | None:
        stamp, value = self._by_inode.get(status.st_ino, (None, None))
        return value if stamp == Stamp.of(status) else None

    def put(self, status: os.stat_result, value: _Value) -> None:
        """Give the status from before the reading, so that a change during it is noticed."""
        if len(self._by_inode) >= _MAX_REMEMBERED:
            self._by_inode.clear()
        self._by_inode[status.st_ino] = Stamp.of(status), value


class SmallFiles:
    """Reads each small file once. Listing a store that has not changed then opens none."""

    def __init__(self) -> None:
        self._contents = Remembered[tuple[Path, bytes]]()

    def read(self, path: Path) -> tuple[bytes, float]:
        """The file's bytes, and when they were written."""
        status = path.stat()
        known = self._contents.get(status)
        # Small files come and go quickly enough for another to get the same inode within one tick.
        if known is None or known[0] != path:
            known = path, path.read_bytes()
            self._contents.put(status, known)
        return known[1], status.st_mtime


def sync_directory(directory: Path) -> None:
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def digests_in(directory: Path) -> set[str]:
    """Of the files that are named after one."""
    return set(filter(DIGEST.fullmatch, (DIGEST_PREFIX + name for name in os.listdir(directory))))  # noqa: PTH208
