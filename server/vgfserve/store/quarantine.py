"""Remembers which models were running when a device hung or was lost, so that a restart does not loop."""

import time
from contextlib import suppress
from pathlib import Path

from vgfserve.errors import PreconditionError
from vgfserve.store.files import digests_in
from vgfserve.store.references import digest_hex

# A graph runs our own kernels, so one fault is more likely the hardware's than the model's.
_GRAPH_FAULTS = 3
_GRAPH_SECONDS = 3600


class Quarantine:
    """One file a model, in the store, which grows by a byte at each fault."""

    def __init__(self, store_root: Path) -> None:
        self._directory = store_root / "faults"
        self._directory.mkdir(exist_ok=True)

    def record(self, digest: str) -> None:
        with self._path(digest).open("ab" if self._count(digest, _GRAPH_SECONDS) else "wb") as file:
            file.write(b"x")

    def suspects(self) -> set[str]:
        return digests_in(self._directory)

    def holds(self, digest: str, has_shaders: bool) -> bool:
        return (
            self._count(digest) > 0 if has_shaders else self._count(digest, _GRAPH_SECONDS) >= _GRAPH_FAULTS
        )

    def check(self, digest: str, has_shaders: bool) -> None:
        if self.holds(digest, has_shaders):
            raise PreconditionError(
                f"model {digest} is quarantined: the device hung or was lost while running it. "
                "To try it again, delete it and upload it anew"
            )

    def lift(self, digest: str) -> None:
        self._path(digest).unlink(missing_ok=True)

    def _path(self, digest: str) -> Path:
        return self._directory / digest_hex(digest)

    def _count(self, digest: str, within: float = float("inf")) -> int:
        with suppress(FileNotFoundError):
            status = self._path(digest).stat()
            if time.time() - status.st_mtime < within:
                return status.st_size
        return 0
