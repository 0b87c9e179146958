"""The one owner of the store's size: it reserves room, evicts to make it, and frees what nothing uses."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from vgfserve.errors import LimitError
from vgfserve.store.blobs import Blobs
from vgfserve.store.incoming import Incoming, IncomingFile
from vgfserve.store.manifests import Manifests
from vgfserve.store.names import Names


class Quota:
    """It counts what is on disk, so replicas agree. Hold the store's lock, except to pin."""

    def __init__(
        self, max_bytes: int, incoming: Incoming, blobs: Blobs, manifests: Manifests, names: Names
    ) -> None:
        self._max_bytes = max_bytes
        self._incoming = incoming
        self._blobs = blobs
        self._manifests = manifests
        self._names = names
        self._pins: dict[object, str] = {}

    @property
    def pinned(self) -> set[str]:
        return set(self._pins.values())

    @contextmanager
    def pinning(self, digest: str) -> Iterator[None]:
        """Keeps this replica from evicting an unnamed model. It does not block."""
        token = object()
        self._pins[token] = digest
        try:
            yield
        finally:
            del self._pins[token]

    def reserve(self, size: int) -> IncomingFile:
        """Room for a new file, made by evicting unnamed models if need be."""
        excess = self._incoming.sweep() + sum(self._blobs.sizes().values()) + size - self._max_bytes
        if excess > 0:
            self.free(self._victims(excess, size))
        return self._incoming.receive(size)

    def free(self, digests: set[str]) -> None:
        """Removes these models, and every file that no other needs."""
        self._manifests.remove(digests)
        needed = {blob for digest in self._manifests.digests() for blob in self._manifests.blobs_of(digest)}
        for blob in self._blobs.sizes().keys() - needed:
            self._blobs.remove(blob)

    def _victims(self, excess: int, wanted: int) -> set[str]:
        """The oldest unnamed models, as many as free `excess` bytes."""
        blobs = {digest: self._manifests.blobs_of(digest) for digest in self._manifests.digests()}
        users = Counter(blob for used in blobs.values() for blob in used)
        sizes = self._blobs.sizes()
        excess -= sum(size for blob, size in sizes.items() if blob not in users)
        unnamed = blobs.keys() - {record.digest for record in self._names.records()} - self.pinned
        victims = set()
        for digest in sorted(unnamed, key=self._manifests.last_used):
            if excess <= 0:
                break
            victims.add(digest)
            users.subtract(blobs[digest])
            excess -= sum(sizes.get(blob, 0) for blob in blobs[digest] if not users[blob])
        if excess > 0:
            raise LimitError(
                f"the store has no room for {wanted} more bytes; the limit on store size is "
                f"{self._max_bytes} (--max-store-bytes). Delete models that are no longer needed"
            )
        return victims
