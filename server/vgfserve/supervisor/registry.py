"""Which model a reference means, on this replica, now."""

import asyncio
import logging
import time
from collections.abc import Iterable, Mapping

from vgfserve.errors import NotFoundError, ServiceError, as_service_error
from vgfserve.protocol.models import Config, Description, Model, ModelId
from vgfserve.store.names import Record
from vgfserve.store.references import Reference, parse_reference
from vgfserve.store.store import Store
from vgfserve.supervisor.backoff import Failure
from vgfserve.supervisor.front_ends import FrontEnds
from vgfserve.supervisor.loader import Loader
from vgfserve.supervisor.statistics import Statistics

log = logging.getLogger(__name__)

_MAX_ROUTES = 512  # each is looked up in the store at every poll


class Registry:
    def __init__(
        self,
        store: Store,
        loader: Loader,
        statistics: Statistics,
        poll_seconds: float,
        front_ends: FrontEnds,
    ) -> None:
        self.routes: Mapping[str, Model] = front_ends.routes
        self.unloaded: set[str] = set()
        self.folder: dict[str, list[Record]] = {}  # names in --models, which hide those in the store
        self._configs: dict[str, Mapping[int, Config]] = {}  # of those names, by version
        self._set_route = front_ends.set_route
        self._store = store
        self._loader = loader
        self._statistics = statistics
        self._poll_seconds = poll_seconds
        self._following: dict[str, asyncio.Task[None]] = {}
        self._failures: dict[str, tuple[Record, Failure]] = {}  # by route: a newer version that did not load
        # Counts changes, so that what was read from the store before one is not remembered after it.
        self._epoch = 0

    async def resolve(self, text: str) -> Model:
        reference = parse_reference(text)
        while True:
            epoch = self._epoch
            if reference.name in self.unloaded:
                raise NotFoundError(f"model {reference.name!r} has been unloaded")
            record = await asyncio.to_thread(self._find, reference)
            try:
                record.check()
                model = self.model_of(record, await self._loader.open(record.digest))
                break
            except NotFoundError:
                if await asyncio.to_thread(self._find, reference) == record:  # else it was just replaced
                    await asyncio.to_thread(self._store.check, record)
                    raise
        self._statistics.announce(record.name)
        if epoch == self._epoch:
            if len(self.routes) >= _MAX_ROUTES:
                # Names last: while they are remembered, new versions take over only once they are warm.
                self._set_route(min(self.routes, key=lambda text: bool(self.routes[text].id.name)), None)
            self._set_route(text, model)
        return model

    def forget(self, name: str = "", digests: Iterable[str] = ()) -> None:
        """Call after changing what a name or some digests mean."""
        self._epoch += 1
        gone = set(digests)
        for text, model in list(self.routes.items()):
            if (name and model.id.name == name) or model.id.digest in gone:
                self._set_route(text, None)

    def model_of(self, record: Record, description: Description) -> Model:
        config = self._configs.get(record.name, {}).get(record.version) or Config()
        return Model(ModelId(record.name, record.version, record.digest), record.created, description, config)

    def set_folder_versions(self, name: str, records: list[Record], configs: Mapping[int, Config]) -> None:
        if (records, configs) != (self.folder.get(name, []), self._configs.get(name, {})):
            if records:
                self.folder[name], self._configs[name] = records, configs
            else:
                del self.folder[name], self._configs[name]
            self.forget(name)

    def versions(self, name: str) -> list[Record]:
        """Blocks."""
        return self.folder.get(name) or self._store.names.versions(name)

    def survey(self) -> tuple[list[Record], dict[str, OSError]]:
        """Every version of every name, then the unnamed models; and the names that cannot be read. Blocks."""
        folder = dict(self.folder)
        digests, (stored, unreadable) = self._store.manifests.digests(), self._store.names.survey()
        named = [record for record in stored if record.name not in folder]
        named += [record for records in folder.values() for record in records]
        unnamed = map(self._find_or_none, digests - {record.digest for record in (*stored, *named)})
        records = sorted(named) + sorted(filter(None, unnamed), key=lambda record: record.created)
        return records, {name: error for name, error in unreadable.items() if name not in folder}

    async def refresh(self) -> None:
        """Follows what other replicas have done to the store."""
        epoch, routes = self._epoch, dict(self.routes)
        found = await asyncio.to_thread(lambda: [self._look_again(*route) for route in routes.items()])
        if epoch != self._epoch:
            return
        self._failures = {text: failure for text, failure in self._failures.items() if text in routes}
        for (text, model), (newest, still_exists) in zip(routes.items(), found, strict=True):
            if text in self._following or self.routes.get(text) is not model:
                continue
            if not newest or newest.version <= model.id.version:
                if not still_exists:
                    self._set_route(text, None)
                continue
            failed, failure = self._failures.get(text, (None, None))
            failure = failure if failed == newest else None
            if failure and not still_exists:
                self._set_route(text, None)
            elif not failure or failure.is_due:
                self._following[text] = asyncio.create_task(self._follow(text, model, newest, failure))

    async def _follow(self, text: str, old: Model, record: Record, before: Failure | None) -> None:
        """Readies a new version, and only then gives it the old one's traffic."""
        started = time.monotonic()
        try:
            record.check()
            with self._loader.holding(record.digest):
                new = self.model_of(record, await self._loader.warm(record.digest, named=True, replaces=old))
                self._loader.keep(record.digest, named=True)
            if self.routes.get(text) is old:
                self._set_route(text, new)
                log.info("switched to a new version", extra={"model": str(new.id)})
        except Exception as error:
            failure = Failure.of(as_service_error(error), started, self._poll_seconds, before)
            self._failures[text] = record, failure
            if not before or before.reason != failure.reason:
                fields = {"model": f"{record.name}:{record.version}", "error": failure.reason}
                log.error("cannot load a new version; the old one goes on", extra=fields)
        finally:
            del self._following[text]

    def _look_again(self, text: str, model: Model) -> tuple[Record | None, bool]:
        """What a route's reference means now, and whether the version that it leads to still exists."""
        try:
            newest = own = self._find_or_none(text)
            if newest and newest.version != model.id.version:
                own = self._find_or_none(str(model.id))
        except OSError:
            return None, True  # the route stays as it is, and listings show the fault
        return newest, own is not None and own.digest == model.id.digest

    def _find(self, reference: Reference) -> Record:
        records = self.folder.get(reference.name)
        if not records:
            return self._store.find(reference)
        for record in reversed(records):
            if reference.version in (0, record.version):
                return record
        raise NotFoundError(f"there is no model {str(reference)!r}")

    def _find_or_none(self, text: str) -> Record | None:
        try:
            return self._find(parse_reference(text))
        except ServiceError:
            return None
