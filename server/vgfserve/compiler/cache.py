"""A size-bounded cache on disk that several processes can share."""

import contextlib
import hashlib
import logging
import os
import tempfile
import zlib
from pathlib import Path

_log = logging.getLogger(__name__)
_CHECKSUM_BYTES = 4
_SUFFIX = ".entry"


def _checksum(key: str, data: bytes | memoryview) -> bytes:
    # With the key in it, neither a zeroed file nor another key's entry passes.
    return zlib.crc32(data, zlib.crc32(key.encode())).to_bytes(_CHECKSUM_BYTES, "little")


class DiskCache:
    """Losing an entry only costs time, so one that is damaged, or cannot be written, is just a miss."""

    def __init__(self, directory: Path | str, max_bytes: int = 8 << 30) -> None:
        self._directory = Path(directory)
        self._max_bytes = max_bytes
        self._written_since_trim = max_bytes

    def _path(self, key: str) -> Path:
        return self._directory / (hashlib.sha256(key.encode()).hexdigest() + _SUFFIX)

    def get(self, key: str) -> bytes | None:
        path = self._path(key)
        try:
            with path.open("rb", buffering=0) as file:
                checksum, data = file.read(_CHECKSUM_BYTES), file.readall()
        except OSError:
            return None
        if checksum != _checksum(key, data):
            _log.warning("the cache entry %s is damaged, and will be rebuilt", path)
            with contextlib.suppress(OSError):
                path.unlink()
            return None
        self.touch(key)
        return data

    def touch(self, key: str) -> bool:
        """Mark an entry as recently used. False if there is none, or the cache is read-only."""
        try:
            os.utime(self._path(key))
        except OSError:
            return False
        return True

    def put(self, key: str, data: bytes | memoryview) -> None:
        try:
            self._directory.mkdir(parents=True, exist_ok=True)
            descriptor, name = tempfile.mkstemp(_SUFFIX, "partial-", self._directory)
            try:
                with os.fdopen(descriptor, "wb") as file:
                    file.writelines([_checksum(key, data), data])
                Path(name).replace(self._path(key))
            finally:
                Path(name).unlink(missing_ok=True)
            self._written_since_trim += len(data)
            if self._written_since_trim > self._max_bytes // 16:
                self._trim()
        except OSError as error:
            _log.warning("cannot write to the cache in %s: %s", self._directory, error)

    def _trim(self) -> None:
        """Drop the least recently used entries beyond the size limit."""
        self._written_since_trim = 0
        entries = []
        for path in self._directory.glob("*" + _SUFFIX):
            with contextlib.suppress(FileNotFoundError):  # another process was faster
                status = path.stat()
                entries.append((status.st_mtime_ns, status.st_size, path))
        total = 0
        for _, size, path in sorted(entries, reverse=True):
            total += size
            if total > self._max_bytes:
                path.unlink(missing_ok=True)
