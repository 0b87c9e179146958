"""An upload's files, from their announcement until they are committed or discarded.

They stay in incoming/ while the model is checked and warmed. So one that is refused, or cut off by a crash,
was never in the store.
"""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from vgfserve.errors import DamagedError, InvalidRequestError
from vgfserve.store.incoming import IncomingFile
from vgfserve.store.manifests import BoundModule, Manifest
from vgfserve.store.names import Record
from vgfserve.store.store import Store


class Announced(NamedTuple):
    size: int
    digest: str  # may be empty, if the file is attached
    attached: bool


class Staging:
    """For one thread at a time. Call `begin`, `write`, `seal` and `commit` in that order, then `close`."""

    manifest: Manifest  # once sealed

    def __init__(self, store: Store, files: Sequence[Announced], module_names: Sequence[str]) -> None:
        """`files` are the model's, then the modules'. It does not block."""
        self.paths: dict[str, Path] = {}  # by digest
        self._store = store
        self._files = files
        self._module_names = module_names
        self._received: list[IncomingFile] = []
        self._resources = ExitStack()

    def begin(self) -> list[str]:
        """The digests of files that are neither attached nor stored. If there are none, room is reserved."""
        missing = []
        for digest in dict.fromkeys(file.digest for file in self._files if not file.attached):
            try:
                self.paths[digest] = self._store.borrow(digest, self._resources)
            except (DamagedError, PermissionError, BlockingIOError):
                # One that cannot be linked to (Linux lets only its writers) or locked is sent again too.
                missing.append(digest)
        if not missing:
            for file in self._files:
                if file.attached:
                    self._received.append(self._resources.enter_context(self._store.reserve(file.size)))
        return missing

    def write(self, data: memoryview) -> None:
        for file in self._received:
            room = file.size - file.written
            file.write(data[:room])
            data = data[room:]

    def seal(self) -> None:
        received, digests = iter(self._received), []
        for announced in self._files:
            digest = announced.digest
            if announced.attached:
                file = next(received)
                if digest not in ("", file.digest):
                    raise InvalidRequestError(
                        f"a file was announced as {digest}, but arrived as {file.digest}"
                    )
                digest, self.paths[file.digest] = file.digest, file.path
                self._store.blobs.vouch(digest, file.path)
            digests.append(digest)
        self.manifest = Manifest(digests[0], tuple(map(BoundModule, self._module_names, digests[1:])))

    def sync(self) -> None:
        """`commit` does this too, and is quick if it has been done already."""
        for file in self._received:
            file.sync()

    def commit(
        self, name: str = "", version: int = 0, *, replace: bool = False, prefer: bool = True
    ) -> Record:
        self.sync()
        return self._store.commit(self.manifest, self.paths, name, version, replace=replace, prefer=prefer)

    def close(self) -> None:
        """Discards whatever did not reach the store."""
        self._resources.close()
