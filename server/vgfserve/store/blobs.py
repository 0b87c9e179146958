"""Files kept under their digests. A file is hashed once, and again only after it has changed."""

import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from vgfserve.errors import DamagedError
from vgfserve.store.files import Remembered, digests_in, sync_directory
from vgfserve.store.references import DIGEST_PREFIX, digest_hex

_READ_BYTES = 1 << 20


class Blobs:
    """Hold the store's lock to add or remove one."""

    def __init__(self, root: Path) -> None:
        self._directory = root / "blobs"
        self._directory.mkdir(exist_ok=True)
        self.on_hashed: Callable[[os.stat_result, str], object] = lambda _status, _digest: None
        self._digests = Remembered[str]()
        self._sizes: dict[str, int] = {}

    def path(self, digest: str) -> Path:
        return self._directory / digest_hex(digest)

    def open(self, digest: str, path: Path | None = None) -> BinaryIO:
        """The verified file. `path` is where it lies, if not here yet."""
        try:
            file = (path or self.path(digest)).open("rb")
        except FileNotFoundError:
            raise DamagedError(f"the stored file {digest} is missing; upload the model again") from None
        try:
            self.verify(digest, file)
        except BaseException:
            file.close()
            raise
        return file

    def check(self, digest: str) -> None:
        """Raises unless the file is sound. One that has not changed is not opened."""
        with suppress(FileNotFoundError):
            if self._digests.get(self.path(digest).stat()) == digest:
                return
        self.open(digest).close()

    def verify(self, digest: str, file: BinaryIO) -> None:
        """Raises unless an open file still has this digest."""
        status = os.fstat(file.fileno())
        found = self._digests.get(status)
        if found is None:
            found = _hash(file.fileno())
            self.remember(status, found)
        if found != digest:
            raise DamagedError(
                f"the stored file {digest} is damaged: it does not match its digest; upload the model again"
            )

    def vouch(self, digest: str, path: Path) -> None:
        """For a file that was hashed as it was written."""
        self.remember(path.stat(), digest)

    def remember(self, status: os.stat_result, digest: str) -> None:
        """`on_hashed` hears of it, in any thread, and may spare another process the hashing."""
        self._digests.put(status, digest)
        self.on_hashed(status, digest)

    def relink(self, file: BinaryIO, change: Callable[[], object]) -> None:
        """Changes an open file's links. That alters its stamp, which would have it hashed again."""
        digest = self._digests.get(os.fstat(file.fileno()))
        change()
        if digest:
            self.remember(os.fstat(file.fileno()), digest)

    def add(self, digest: str, path: Path) -> None:
        """Moves a file here. It replaces any earlier copy, which also repairs a damaged one."""
        with self.open(digest, path) as file:
            self.relink(file, lambda: path.replace(self.path(digest)))
        sync_directory(self._directory)
        self._sizes.pop(digest, None)

    def sizes(self) -> dict[str, int]:
        known = self._sizes
        self._sizes = {
            digest: known.get(digest) or self.path(digest).stat().st_size
            for digest in digests_in(self._directory)
        }
        return self._sizes

    def remove(self, digest: str) -> None:
        self.path(digest).unlink(missing_ok=True)


def _hash(descriptor: int) -> str:
    """With pread, since other threads share the file's position."""
    hashed, offset = hashlib.sha256(), 0
    while data := os.pread(descriptor, _READ_BYTES, offset):
        hashed.update(data)
        offset += len(data)
    return DIGEST_PREFIX + hashed.hexdigest()
