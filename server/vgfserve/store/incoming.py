"""Files on their way into the store. Each is locked by its writer, so others can tell when that has died."""

import fcntl
import hashlib
import os
import uuid
from pathlib import Path
from typing import Self

from vgfserve.store.files import sync_directory
from vgfserve.store.references import DIGEST_PREFIX


class IncomingFile:
    def __init__(self, path: Path, size: int) -> None:
        self.path = path
        self.size = size
        self.written = 0
        self._hash = hashlib.sha256()
        self._file = path.open("xb", buffering=0)
        try:
            fcntl.flock(self._file, fcntl.LOCK_SH)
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
        try:
            self.path.unlink(missing_ok=True)
        finally:
            self._file.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Incoming:
    """The folder. Hold the store's lock to add a file to it, or to sweep it."""

    def __init__(self, root: Path) -> None:
        self.directory = root / "incoming"
        self.directory.mkdir(exist_ok=True)

    def new_path(self) -> Path:
        return self.directory / uuid.uuid4().hex

    def receive(self, size: int) -> IncomingFile:
        return IncomingFile(self.new_path(), size)

    def write_whole(self, path: Path, data: bytes, *, exclusive: bool = False) -> None:
        """The file appears at `path` whole and durably, or not at all."""
        with self.receive(len(data)) as file:
            file.write(data)
            file.sync()
            if exclusive:
                path.hardlink_to(file.path)
            else:
                file.path.replace(path)
        sync_directory(path.parent)

    def sweep(self) -> int:
        """Removes what dead writers left, and returns the bytes that live ones have reserved."""
        reserved = 0
        for path in filter(Path.is_file, self.directory.iterdir()):
            try:
                with path.open("r+b") as file:
                    status = os.fstat(file.fileno())
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    path.unlink()
            except BlockingIOError:
                reserved += status.st_size if status.st_nlink == 1 else 0  # a link to a blob takes no room
            except FileNotFoundError:
                pass  # its writer has just discarded it
            except PermissionError:
                pass  # it is another user's, or a link to a read-only blob
        return reserved
