"""Files kept under their digests. A file appears there whole, or not at all."""

import fcntl
import hashlib
import os
import uuid
from pathlib import Path
from typing import Self

from vgfserve.serving.errors import DamagedError
from vgfserve.serving.references import DIGEST_PREFIX, digest_hex


def sync_directory(directory: Path) -> None:
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _stamp(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_ino, status.st_size, status.st_ctime_ns


class Incoming:
    """A file being received. Its lock tells other replicas that the writer is alive."""

    def __init__(self, directory: Path, size: int) -> None:
        self.path = directory / uuid.uuid4().hex
        self.size = size
        self.written = 0
        self._hash = hashlib.sha256()
        self._file = self.path.open("xb", buffering=0)
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX)
            self._file.truncate(size)  # so that every replica counts it at its final size
        except OSError:
            self.close()
            raise

    @property
    def digest(self) -> str:
        return DIGEST_PREFIX + self._hash.hexdigest()

    def write(self, data: bytes | memoryview) -> None:
        self._hash.update(data)
        self.written += len(data)
        rest = memoryview(data)
        while rest:
            rest = rest[self._file.write(rest) :]

    def sync(self) -> None:
        os.fsync(self._file.fileno())

    def close(self) -> None:
        """Discards the file, unless it was moved into place."""
        self.path.unlink(missing_ok=True)
        self._file.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Blobs:
    """Only `verified` and `path` may be called without holding the store's lock."""

    def __init__(self, root: Path) -> None:
        self._directory = root / "blobs"
        self._incoming = root / "incoming"
        self._directory.mkdir(exist_ok=True)
        self._incoming.mkdir(exist_ok=True)
        self._sizes: dict[str, int] = {}
        self._verified: dict[str, tuple[int, int, int]] = {}

    def path(self, digest: str) -> Path:
        return self._directory / digest_hex(digest)

    def receive(self, size: int) -> Incoming:
        return Incoming(self._incoming, size)

    def add(self, file: Incoming) -> None:
        """Replaces any earlier copy, which also repairs a damaged one."""
        path = file.path.replace(self.path(file.digest))
        sync_directory(self._directory)
        self._sizes[file.digest] = file.size
        self._verified[file.digest] = _stamp(path.stat())

    def verified(self, digest: str) -> Path:
        """The file, hashed anew if it has changed since it was last hashed."""
        path = self.path(digest)
        try:
            with path.open("rb") as file:
                stamp = _stamp(os.fstat(file.fileno()))
                if self._verified.get(digest) != stamp:
                    if hashlib.file_digest(file, "sha256").hexdigest() != path.name:
                        raise DamagedError.mismatch(digest)
                    self._verified[digest] = stamp
        except FileNotFoundError:
            raise DamagedError(f"the stored file {digest} is missing; upload the model again") from None
        return path

    def sizes(self) -> dict[str, int]:
        digests = [DIGEST_PREFIX + path.name for path in self._directory.iterdir()]
        self._sizes = {
            digest: self._sizes.get(digest) or self.path(digest).stat().st_size for digest in digests
        }
        return self._sizes

    def remove(self, digest: str) -> None:
        self.path(digest).unlink(missing_ok=True)
        self._verified.pop(digest, None)

    def sweep_incoming(self) -> int:
        """Removes what dead writers left, and returns the bytes that live ones have reserved."""
        reserved = 0
        for path in self._incoming.iterdir():
            try:
                with path.open("r+b") as file:
                    size = os.fstat(file.fileno()).st_size
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    path.unlink()
            except BlockingIOError:
                reserved += size
            except FileNotFoundError:
                pass  # its writer has just discarded it
        return reserved
