"""Finds out whether a stored model can be served, and paces the attempts at those that cannot."""

import asyncio
import time
from collections.abc import Container, Iterator
from contextlib import contextmanager

from vgfserve.errors import DamagedError, NotFoundError, ServiceError, UnavailableError
from vgfserve.protocol.models import Description, Model
from vgfserve.store.names import Record
from vgfserve.store.store import Store
from vgfserve.supervisor.backoff import Failure
from vgfserve.supervisor.loader import Loader


class Soundness:
    """Files are checked every time, which is cheap. An engine is asked again only after a pause."""

    def __init__(self, store: Store, loader: Loader, poll_seconds: float) -> None:
        self._store = store
        self._loader = loader
        self._poll_seconds = poll_seconds
        self._built: set[str] = set()
        self._failures: dict[tuple[str, str], tuple[type[ServiceError], Failure]] = {}  # by digest and step

    async def describe(self, digest: str) -> Description:
        with self._paced(digest, "describe"):
            return await self._loader.describe(digest)

    async def inspect(self, record: Record) -> Description:
        """Raises for any fault that shows without building the model."""
        await asyncio.to_thread(self._store.check, record)
        description = await self.describe(record.digest)
        await asyncio.to_thread(self._store.quarantine.check, record.digest, description.has_shaders)
        return description

    async def warm(self, record: Record, replaces: Model | None) -> Description:
        await self.inspect(record)
        with self._paced(record.digest, "warm"), self._loader.holding(record.digest):
            description = await self._loader.warm(record.digest, named=True, replaces=replaces)
            self._loader.keep(record.digest, named=True)
        self.vouch(record.digest)
        return description

    async def open(self, record: Record) -> Description:
        """Builds the model only if this replica has never seen that succeed."""
        if record.digest not in self._built:
            return await self.warm(record, None)
        await self.inspect(record)
        return await self._loader.open(record.digest)

    def vouch(self, digest: str) -> None:
        """For a model that has just been warmed."""
        self._built.add(digest)
        self.retry(digest)

    def retry(self, digest: str) -> None:
        """Ends the pause before the next attempt."""
        for step in ("describe", "warm"):
            self._failures.pop((digest, step), None)

    def forget_all_but(self, digests: Container[str]) -> None:
        self._built = {digest for digest in self._built if digest in digests}
        self._failures = {key: failed for key, failed in self._failures.items() if key[0] in digests}

    @contextmanager
    def _paced(self, digest: str, step: str) -> Iterator[None]:
        kind, before = self._failures.get((digest, step), (None, None))
        if kind and before and not before.is_due:
            raise kind(before.reason)
        started = time.monotonic()
        try:
            yield
        except (DamagedError, NotFoundError, UnavailableError):
            raise  # these say nothing of the model itself
        except ServiceError as error:
            self._failures[digest, step] = type(error), Failure.of(error, started, self._poll_seconds, before)
            raise
        self._failures.pop((digest, step), None)
