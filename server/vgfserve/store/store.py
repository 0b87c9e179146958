"""The durable store of models, names and versions, and the changes that span its folders."""

import fcntl
import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from vgfserve.errors import NotFoundError, PreconditionError
from vgfserve.store.blobs import Blobs
from vgfserve.store.incoming import Incoming, IncomingFile
from vgfserve.store.manifests import Manifest, Manifests
from vgfserve.store.names import Names, Record, Refusal
from vgfserve.store.pins import Pin
from vgfserve.store.quarantine import Quarantine
from vgfserve.store.quota import Quota
from vgfserve.store.references import DIGEST_PREFIX, Reference, digest_hex

FORMAT = "1"
_UNNAMED_YET = "unnamed-yet-"  # in incoming/, before a digest: that model is to go unless it got its name


class StoreReader:
    """The parts of a store that exists. It takes no lock, so it works where the store cannot be written."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._incoming = Incoming(root)
        self.blobs = Blobs(root)
        self.manifests = Manifests(root, self._incoming)
        self.names = Names(root, self._incoming)
        self.quarantine = Quarantine(root)

    def find(self, reference: Reference) -> Record:
        if reference.digest:
            return Record("", 0, reference.digest, self.manifests.last_used(reference.digest))
        if record := self.names.find(reference.name, reference.version):
            return record
        raise NotFoundError(f"there is no model {str(reference)!r}")


class Store(StoreReader):
    """Read its parts directly, and change them only through its methods, which take the lock."""

    def __init__(self, root: Path, max_bytes: int) -> None:
        self.root = root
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
            super().__init__(root)
            self._quota = Quota(max_bytes, self._incoming, self.blobs, self.manifests, self.names)
            self.pinning = self._quota.pinning
            if not found:
                self._incoming.write_whole(marker, f"{FORMAT}\n".encode())
            self._undo_unfinished()
            self._incoming.sweep()

    def check(self, record: Record) -> None:
        """Raises unless all of a model's files are sound. Those that have not changed are not opened."""
        record.check()
        for blob in self.manifests.read(record.digest).blobs:
            self.blobs.check(blob)

    def reserve(self, size: int) -> IncomingFile:
        with self._changing():
            return self._quota.reserve(size)

    def borrow(self, digest: str, resources: ExitStack) -> Path:
        """A second link to a sound blob, which no replica's delete can take until `resources` close."""
        self.blobs.check(digest)  # so that any hashing is done without the lock
        with self._changing():
            # Opened only now, since until now a commit could replace the file that is to be locked.
            file = resources.enter_context(self.blobs.open(digest))
            # An older replica keeps its upload locked while it waits for our lock, so waiting would deadlock.
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            link = self._incoming.new_path()
            self.blobs.relink(file, lambda: os.link(self.blobs.path(digest), link))
            resources.callback(self.blobs.relink, file, lambda: link.unlink(missing_ok=True))
        return link

    def commit(
        self,
        manifest: Manifest,
        paths: Mapping[str, Path],
        name: str = "",
        version: int = 0,
        *,
        replace: bool = False,
        prefer: bool = True,
    ) -> Record:
        """Stores a model and names it in one step, so no other replica's change comes between.

        `paths` are its synced files, by digest. Version 0 takes the next number, unless the newest version
        is this model already. Blobs go in first and the name last, so no entry ever dangles.
        With `replace`, a version that is taken gets this model, and its old one stays without that name.
        With `prefer`, the bare name means this version even if there are higher ones, unless it is pinned.
        """
        digest = manifest.digest
        with self._changing():
            record = self.names.find(name, version) if name else None
            if record and record.digest != digest:
                record = None
            if name and not record:
                version = self.names.free_version(name, version, replace=replace)
            is_new = digest not in self.manifests
            note = self._incoming.directory / (_UNNAMED_YET + digest_hex(digest))
            try:
                if is_new and name:
                    note.touch()
                for blob, path in paths.items():
                    self.blobs.add(blob, path)
                self.manifests.add(manifest)
                if not name:
                    return self.find(Reference(digest=digest))
                record = record or self.names.add(name, version, digest, replace=replace)
                if prefer:
                    self.names.prefer(name, record.version)
                return record
            except OSError:
                with suppress(OSError):
                    self._free_unless_named({digest} if is_new else set())
                raise
            finally:
                note.unlink(missing_ok=True)

    def delete(self, reference: Reference) -> set[str]:
        """Returns the digests of the models that went with it: those that no other name holds."""
        with self._changing():
            records = [self.find(reference)]
            if reference.digest:
                for holder in self.names.records():
                    if holder.digest == reference.digest:
                        raise PreconditionError(
                            f"{reference} is named {f'{holder.name}:{holder.version}'!r}; delete that"
                        )
            elif not reference.version:
                records = self.names.versions(reference.name)
            digests = {record.digest for record in records if record.digest}
            if reference.name:
                pin = self.names.pin(reference.name)
                if pin and pin.is_firm and reference.version and pin.version == reference.version:
                    raise PreconditionError(
                        f"{reference} is pinned; pin another version, or clear the pin, before deleting it"
                    )
                for record in records:
                    self.names.delete(record)
                if pin and reference.version in (0, pin.version):
                    self.names.set_pin(reference.name, None)
                digests -= self._quota.pinned
            gone = self._free_unless_named(digests)
        for digest in gone:
            self.quarantine.lift(digest)
        return gone

    def set_pin(self, name: str, version: int, *, is_stored: bool) -> None:
        """A version that is not stored is in a model folder."""
        with self._changing():
            if is_stored:
                self.find(Reference(name, version))  # another replica may have just deleted it
            self.names.set_pin(name, Pin(version))

    def clear_pin(self, name: str) -> None:
        with self._changing():
            self.names.set_pin(name, None)

    def set_refusal(self, name: str, digest: str, refusal: Refusal | None) -> None:
        with self._changing():
            self.names.set_refusal(name, digest, refusal)

    def _free_unless_named(self, digests: set[str]) -> set[str]:
        gone = digests - {record.digest for record in self.names.records()}
        self._quota.free(gone)
        return gone

    def _undo_unfinished(self) -> None:
        """A commit's note outlasts its lock only if the process died."""
        for note in self._incoming.directory.glob(_UNNAMED_YET + "*"):
            self._free_unless_named({DIGEST_PREFIX + note.name.removeprefix(_UNNAMED_YET)})
            note.unlink()

    def _check_is_unused(self) -> None:
        """The store removes files from its folders, so it takes over none that has someone else's."""
        for folder in ("blobs", "incoming", "models", "names"):
            if any((self.root / folder).glob("*")):
                raise PreconditionError(
                    f"{self.root} is not a store, and has other files in {folder}/; "
                    "give --store a folder of its own"
                )

    @contextmanager
    def _changing(self) -> Iterator[None]:
        with self._locked():
            self._undo_unfinished()
            yield

    @contextmanager
    def _locked(self) -> Iterator[None]:
        """Keeps a removal from taking files that an addition, here or on another replica, relies on."""
        with (self.root / "lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield
