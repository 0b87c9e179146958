"""The durable store of models, names and versions. docs/serving.md describes its format.

Every method blocks, and may be called from any thread and by any number of replicas.
"""

import fcntl
import hashlib
import json
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from vgfserve.serving.blobs import Blobs, Incoming, sync_directory
from vgfserve.serving.errors import DamagedError, LimitError, NotFoundError, PreconditionError
from vgfserve.serving.references import (
    DIGEST_PREFIX,
    VERSION,
    Reference,
    decode_name,
    digest_hex,
    encode_name,
)

FORMAT = "1"


class BoundModule(NamedTuple):
    name: str
    digest: str


@dataclass(frozen=True)
class Manifest:
    """The files that make up a model."""

    file: str
    modules: tuple[BoundModule, ...] = ()

    def encode(self) -> bytes:
        document = {"file": self.file, "modules": sorted(self.modules)}
        return json.dumps(document, separators=(",", ":")).encode()

    @classmethod
    def decode(cls, data: bytes | str) -> "Manifest":
        document = json.loads(data)
        return cls(document["file"], tuple(BoundModule(*entry) for entry in document["modules"]))

    @property
    def digest(self) -> str:
        """With no modules it is the file's own, which `sha256sum` also prints."""
        return DIGEST_PREFIX + hashlib.sha256(self.encode()).hexdigest() if self.modules else self.file

    @property
    def blobs(self) -> set[str]:
        return {self.file, *(module.digest for module in self.modules)}


class Record(NamedTuple):
    """One version of a name, or a model on its own, with an empty name and version 0."""

    name: str
    version: int
    digest: str
    created: float


class Store:
    def __init__(self, root: Path, max_bytes: int) -> None:
        self.root = root
        self._pins: dict[object, str] = {}
        self._max_bytes = max_bytes
        self._models = root / "models"
        self._names = root / "names"
        root.mkdir(parents=True, exist_ok=True)
        with self._locked():
            marker = root / "format"
            if not marker.exists():
                self._check_is_unused()
                marker.touch()  # claims the folder, should a crash come before the rest
            found = marker.read_text(errors="replace").strip()
            if found not in (FORMAT, ""):
                raise PreconditionError(
                    f"the store in {root} has format {found[:20]!r}; this vgf-serve reads format {FORMAT}"
                )
            self.blobs = Blobs(root)
            self._models.mkdir(exist_ok=True)
            self._names.mkdir(exist_ok=True)
            if not found:
                self._write(marker, f"{FORMAT}\n".encode())
            self.blobs.sweep_incoming()

    def find(self, reference: Reference) -> Record:
        if reference.digest:
            with suppress(FileNotFoundError):
                return Record("", 0, reference.digest, self._manifest_path(reference.digest).stat().st_mtime)
        else:
            for version in [reference.version] if reference.version else self._numbers(reference.name)[::-1]:
                if record := self._read(reference.name, version):
                    return record
        raise NotFoundError(f"there is no model {str(reference)!r}")

    def versions(self, name: str) -> list[Record]:
        return [record for version in self._numbers(name) if (record := self._read(name, version))]

    def named(self) -> list[Record]:
        names = sorted(decode_name(path.name) for path in self._names.iterdir() if path.is_dir())
        return [record for name in names for record in self.versions(name)]

    def digests(self) -> set[str]:
        return {DIGEST_PREFIX + path.name for path in self._models.iterdir()}

    def manifest(self, digest: str) -> Manifest:
        with suppress(FileNotFoundError, ValueError, KeyError, TypeError):
            manifest = Manifest.decode(self._manifest_path(digest).read_bytes())
            if manifest.digest == digest:
                return manifest
        raise DamagedError(f"the stored description of {digest[:80]!r} is damaged; upload the model again")

    @contextmanager
    def pinned(self, digest: str) -> Iterator[None]:
        """Keeps this replica from evicting an unnamed model. It does not block."""
        token = object()
        self._pins[token] = digest
        try:
            yield
        finally:
            del self._pins[token]

    def is_pinned(self, digest: str) -> bool:
        return digest in set(self._pins.values())

    def touch(self, digest: str) -> None:
        """Puts the model last in line for eviction."""
        with suppress(OSError):
            os.utime(self._manifest_path(digest))

    def reserve(self, size: int) -> Incoming:
        """Room for a new file, made by evicting unnamed models if need be."""
        with self._locked():
            excess = self.blobs.sweep_incoming() + sum(self.blobs.sizes().values()) + size - self._max_bytes
            if excess > 0:
                self._evict(excess, size)
            return self.blobs.receive(size)

    def add(self, manifest: Manifest, files: Sequence[Incoming]) -> bool:
        """Stores an unnamed model durably, and says whether it is new.

        Files go in before the manifest that lists them, so a crash leaves no dangling entry.
        """
        for file in files:
            file.sync()
        with self._locked():
            for file in files:
                self.blobs.add(file)
            for digest in manifest.blobs:
                self.blobs.verified(digest)  # one that was not sent again may have been evicted since
            path = self._manifest_path(manifest.digest)
            is_new = not path.exists()
            self._write(path, manifest.encode())
            return is_new

    def publish(self, digest: str, name: str, version: int = 0) -> Record:
        """Names a stored model, durably. Version 0 takes the next number, unless it is the newest already."""
        with self._locked():
            self.find(Reference(digest=digest))
            with suppress(NotFoundError):
                current = self.find(Reference(name, version))
                if current.digest == digest:
                    return current
            numbers = self._numbers(name)
            if version in numbers:
                raise PreconditionError(f"version {version} of {name!r} is taken, and versions never change")
            version = version or max(numbers, default=0) + 1
            if not VERSION.fullmatch(str(version)):
                raise PreconditionError(f"{name!r} cannot have version {version}")
            path = self._version_path(name, version)
            path.parent.mkdir(exist_ok=True)
            sync_directory(self._names)
            self._write(path, f"{digest}\n".encode(), exclusive=True)
            return self.find(Reference(name, version))

    def delete(self, reference: Reference) -> set[str]:
        """Returns the digests of the models that went with it: those that no other name holds."""
        with self._locked():
            records = [self.find(reference)]
            if reference.name and not reference.version:
                records = self.versions(reference.name)
            for record in records:
                if record.name:
                    # Emptied, not removed, so that its number is never given out again.
                    with self._version_path(record.name, record.version).open("wb") as file:
                        os.fsync(file.fileno())
            holders = {record.digest: f"{record.name}:{record.version}" for record in self.named()}
            if reference.digest in holders:
                raise PreconditionError(f"{reference} is named {holders[reference.digest]!r}; delete that")
            doomed = {record.digest for record in records} - holders.keys()
            if reference.name:
                doomed -= set(self._pins.values())
            self._remove(doomed)
            return doomed

    def _check_is_unused(self) -> None:
        """The store removes files from its folders, so it takes over none that has someone else's."""
        for folder in ("blobs", "incoming", "models", "names"):
            if any((self.root / folder).glob("*")):
                raise PreconditionError(
                    f"{self.root} is not a store, and has other files in {folder}/; "
                    "give --store a folder of its own"
                )

    @contextmanager
    def _locked(self) -> Iterator[None]:
        """Keeps a removal from taking files that an addition, here or on another replica, relies on."""
        with (self.root / "lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def _manifest_path(self, digest: str) -> Path:
        return self._models / encode_name(digest_hex(digest))

    def _version_path(self, name: str, version: int) -> Path:
        return self._names / encode_name(name) / str(version)

    def _numbers(self, name: str) -> list[int]:
        """Those of deleted versions too."""
        try:
            paths = list((self._names / encode_name(name)).iterdir())
        except FileNotFoundError:
            return []
        return sorted(int(path.name) for path in paths if VERSION.fullmatch(path.name))

    def _read(self, name: str, version: int) -> Record | None:
        path = self._version_path(name, version)
        try:
            digest = path.read_text(errors="replace").strip()
        except FileNotFoundError:
            return None
        return Record(name, version, digest, path.stat().st_mtime) if digest else None

    def _write(self, path: Path, data: bytes, *, exclusive: bool = False) -> None:
        with self.blobs.receive(len(data)) as file:
            file.write(data)
            file.sync()
            if exclusive:
                path.hardlink_to(file.path)
            else:
                file.path.replace(path)
        sync_directory(path.parent)

    def _blobs_of(self, digest: str) -> set[str]:
        try:
            return self.manifest(digest).blobs
        except DamagedError:
            return {digest}

    def _evict(self, excess: int, wanted: int) -> None:
        """Frees `excess` bytes from the oldest unnamed models, or nothing if that would not be enough."""
        blobs = {digest: self._blobs_of(digest) for digest in self.digests()}
        users = Counter(blob for used in blobs.values() for blob in used)
        sizes = self.blobs.sizes()
        excess -= sum(size for blob, size in sizes.items() if blob not in users)
        unnamed = blobs.keys() - {record.digest for record in self.named()} - set(self._pins.values())
        doomed = set()
        for digest in sorted(unnamed, key=lambda digest: self._manifest_path(digest).stat().st_mtime_ns):
            if excess <= 0:
                break
            doomed.add(digest)
            users.subtract(blobs[digest])
            excess -= sum(sizes.get(blob, 0) for blob in blobs[digest] if not users[blob])
        if excess > 0:
            raise LimitError(
                f"the store has no room for {wanted} more bytes; the limit on store size is "
                f"{self._max_bytes} (--max-store-bytes). Delete models that are no longer needed"
            )
        self._remove(doomed)

    def _remove(self, digests: set[str]) -> None:
        for digest in digests:
            self._manifest_path(digest).unlink(missing_ok=True)
        sync_directory(self._models)
        needed = {blob for digest in self.digests() for blob in self._blobs_of(digest)}
        for blob in self.blobs.sizes().keys() - needed:
            self.blobs.remove(blob)
