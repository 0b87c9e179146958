"""Which files make up each stored model."""

import hashlib
import json
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from vgfserve.errors import DamagedError, NotFoundError
from vgfserve.store.files import SmallFiles, digests_in, sync_directory
from vgfserve.store.incoming import Incoming
from vgfserve.store.references import DIGEST_PREFIX, digest_hex


class BoundModule(NamedTuple):
    name: str
    digest: str


@dataclass(frozen=True)
class Manifest:
    file: str
    modules: tuple[BoundModule, ...] = ()

    def encode(self) -> bytes:
        document = {"file": self.file, "modules": sorted(self.modules)}
        return json.dumps(document, separators=(",", ":")).encode()

    @classmethod
    def decode(cls, data: bytes) -> "Manifest":
        document = json.loads(data)
        return cls(document["file"], tuple(BoundModule(*entry) for entry in document["modules"]))

    @property
    def digest(self) -> str:
        """With no modules it is the file's own, which `sha256sum` also prints."""
        return DIGEST_PREFIX + hashlib.sha256(self.encode()).hexdigest() if self.modules else self.file

    @property
    def blobs(self) -> set[str]:
        return {self.file, *(module.digest for module in self.modules)}


class Manifests:
    """Hold the store's lock to add or remove one."""

    def __init__(self, root: Path, incoming: Incoming) -> None:
        self._directory = root / "models"
        self._directory.mkdir(exist_ok=True)
        self._incoming = incoming
        self._files = SmallFiles()

    def digests(self) -> set[str]:
        return digests_in(self._directory)

    def __contains__(self, digest: str) -> bool:
        return self._path(digest).exists()

    def read(self, digest: str) -> Manifest:
        with suppress(FileNotFoundError, ValueError, KeyError, TypeError):
            manifest = Manifest.decode(self._files.read(self._path(digest))[0])
            if manifest.digest == digest:
                return manifest
        raise DamagedError(f"the stored description of {digest!r} is damaged; upload the model again")

    def blobs_of(self, digest: str) -> set[str]:
        try:
            return self.read(digest).blobs
        except DamagedError:
            return {digest}

    def last_used(self, digest: str) -> float:
        """When the model was stored or last loaded, in seconds since 1970."""
        try:
            return self._path(digest).stat().st_mtime
        except FileNotFoundError:
            raise NotFoundError(f"there is no model {digest!r}") from None

    def touch(self, digest: str) -> None:
        """Puts the model last in line for eviction."""
        with suppress(OSError):
            os.utime(self._path(digest))

    def add(self, manifest: Manifest) -> None:
        self._incoming.write_whole(self._path(manifest.digest), manifest.encode())

    def remove(self, digests: set[str]) -> None:
        for digest in digests:
            self._path(digest).unlink(missing_ok=True)
        sync_directory(self._directory)

    def _path(self, digest: str) -> Path:
        return self._directory / digest_hex(digest)
