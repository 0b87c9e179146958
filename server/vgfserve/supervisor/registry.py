"""Which model a reference means, on this replica, now."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from vgfserve.errors import NotFoundError, ServiceError, UnavailableError, as_service_error
from vgfserve.protocol.models import Config, Description, Model, ModelId
from vgfserve.store.names import Record
from vgfserve.store.references import Reference, parse_reference
from vgfserve.store.store import Store
from vgfserve.supervisor.front_ends import FrontEnds
from vgfserve.supervisor.lineup import Lineup
from vgfserve.supervisor.load_config import LoadConfig
from vgfserve.supervisor.loader import Loader
from vgfserve.supervisor.soundness import Soundness
from vgfserve.supervisor.statistics import Statistics

log = logging.getLogger(__name__)

_MAX_ROUTES = 512  # each is looked up in the store at every poll


class Choice(NamedTuple):
    model: Model | None
    faults: dict[int, ServiceError]  # by version, of those that were tried before it

    def require(self) -> Model:
        if not self.model:
            raise next(iter(self.faults.values()))
        return self.model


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
        self.soundness = Soundness(store, loader, poll_seconds)
        self.unloaded: set[str] = set()
        self.folder: dict[str, list[Record]] = {}  # names in --models, which hide those in the store
        self.load_configs: dict[str, LoadConfig] = {}  # by name. They override the folder's
        self.passed_over: dict[str, dict[int, str]] = {}  # by route: why it leads to none of these versions
        self._configs: dict[str, Mapping[int, Config]] = {}  # of the folder's names, by version
        self._set_route = front_ends.set_route
        self._store = store
        self._loader = loader
        self._statistics = statistics
        self._following: dict[str, asyncio.Task[None]] = {}
        # Counts changes, so that what was read from the store before one is not remembered after it.
        self._epoch = 0

    async def resolve(self, text: str) -> Model:
        reference, epoch = parse_reference(text), self._epoch
        if reference.name in self.unloaded:
            raise NotFoundError(f"model {reference.name!r} has been unloaded")
        lineup, choice = await self._choose(reference, self._open)
        if epoch == self._epoch:
            self._report(text, lineup, choice, None)
        model = choice.require()
        self._statistics.announce(reference.name)
        if epoch == self._epoch:
            if text not in self.routes and len(self.routes) >= _MAX_ROUTES:
                # Names last: while they are remembered, new versions take over only once they are warm.
                self._set_route(min(self.routes, key=lambda text: bool(self.routes[text].id.name)), None)
            self._set_route(text, model)
        return model

    async def serving(self, name: str) -> Model | None:
        """What a bare name means, or would if it were loaded. It builds nothing."""
        if name in self.routes:
            return self.routes[name]
        lineup = await asyncio.to_thread(self.lineup, Reference(name))
        return (await self.first_sound(lineup.records, self.soundness.inspect)).model

    async def first_sound(
        self, records: Iterable[Record], attempt: Callable[[Record], Awaitable[Description]]
    ) -> Choice:
        faults: dict[int, ServiceError] = {}
        for record in records:
            try:
                return Choice(self.model_of(record, await attempt(record)), faults)
            except UnavailableError:
                raise  # no fault of the model's
            except (ServiceError, OSError) as error:
                faults[record.version] = as_service_error(error)
        return Choice(None, faults)

    def forget(self, name: str = "", digests: Iterable[str] = ()) -> None:
        """Call after changing what a name or some digests mean."""
        self._epoch += 1
        self.passed_over.pop(name, None)
        gone = set(digests)
        for text, model in list(self.routes.items()):
            if (name and model.id.name == name) or model.id.digest in gone:
                self._set_route(text, None)

    def model_of(self, record: Record, description: Description) -> Model:
        config = self._configs.get(record.name, {}).get(record.version) or Config()
        if record.name in self.load_configs:
            folders, config = config, self.load_configs[record.name].bind_or_default(description)
            if not config.labels:  # a client that loads an edited configuration sends no label files
                is_alike = config.method == folders.method
                config = config._replace(
                    labels={x: y for x, y in folders.labels.items() if is_alike or not x}
                )
        return Model(_id_of(record), record.created, description, config)

    def configure(self, name: str, config: LoadConfig | None) -> None:
        """For a load. Call `forget` next."""
        self.load_configs.pop(name, None)
        if config:
            self.load_configs[name] = config
            config.report_unused()

    def set_folder_versions(self, name: str, records: list[Record], configs: Mapping[int, Config]) -> None:
        before = self.folder.get(name, [])
        if (records, configs) == (before, self._configs.get(name, {})):
            return
        if records:
            self.folder[name], self._configs[name] = records, configs
        else:
            del self.folder[name], self._configs[name]
            self.load_configs.pop(name, None)
        self.forget(name)
        needed = {model.id.digest for model in self.routes.values()}
        needed |= {x.digest for each, kept in self.folder.items() if each not in self.unloaded for x in kept}
        for digest in {record.digest for record in (*before, *records)} - needed:
            self._loader.discard(digest)

    def versions(self, name: str) -> list[Record]:
        """Blocks."""
        return self.folder.get(name) or self._store.names.versions(name)

    def lineup(self, reference: Reference) -> Lineup:
        """Empty if there is no such model. Blocks."""
        if reference.is_bare:
            return Lineup.of(self.versions(reference.name), self._store.names.pin(reference.name))
        return Lineup([record] if (record := self.find(reference)) else [])

    def find(self, reference: Reference) -> Record | None:
        """Version 0 stands for the newest. Blocks."""
        if records := self.folder.get(reference.name):
            return next((each for each in reversed(records) if reference.version in (0, each.version)), None)
        with suppress(NotFoundError):
            return self._store.find(reference)
        return None

    def survey(self) -> tuple[list[Record], dict[str, OSError]]:
        """Every version of every name, then the unnamed models; and the names that cannot be read. Blocks."""
        folder = dict(self.folder)
        digests, (stored, unreadable) = self._store.manifests.digests(), self._store.names.survey()
        named = [record for record in stored if record.name not in folder]
        named += [record for records in folder.values() for record in records]
        digests -= {record.digest for record in (*stored, *named)}
        unnamed = filter(None, (self.find(Reference(digest=digest)) for digest in digests))
        records = sorted(named) + sorted(unnamed, key=lambda record: record.created)
        return records, {name: error for name, error in unreadable.items() if name not in folder}

    async def refresh(self) -> None:
        """Follows what other replicas have done to the store, and versions that have broken or recovered."""
        epoch, routes = self._epoch, dict(self.routes)
        stale = await asyncio.to_thread(self._find_stale, routes)
        if epoch == self._epoch:
            for text in (stale | self.passed_over.keys()) - self._following.keys():
                self._following[text] = asyncio.create_task(self._follow(text))

    async def _choose(
        self, reference: Reference, attempt: Callable[[Lineup, Record], Awaitable[Description]]
    ) -> tuple[Lineup, Choice]:
        lineup = await asyncio.to_thread(self.lineup, reference)
        while lineup.records:
            tried = lineup
            choice = await self.first_sound(tried.records, partial(attempt, tried))
            if not choice.faults and len(tried.records) == 1:
                return tried, choice
            # Meanwhile the name may have been pinned, and what looked broken may only have been replaced.
            lineup = await asyncio.to_thread(self.lineup, reference)
            if lineup.pinned == tried.pinned and (not choice.faults or _ids(lineup) == _ids(tried)):
                return tried, choice
        return lineup, Choice(None, {0: NotFoundError(f"there is no model {str(reference)!r}")})

    async def _open(self, lineup: Lineup, record: Record) -> Description:
        if len(lineup.records) > 1:  # only a build shows whether another must stand in
            return await self.soundness.open(record)
        record.check()
        try:
            return await self._loader.open(record.digest)
        except NotFoundError:
            await asyncio.to_thread(self._store.check, record)
            raise

    async def _follow(self, text: str) -> None:
        """Readies the version that a route should lead to, and only then gives it the old one's traffic."""
        old, epoch = self.routes.get(text), self._epoch

        def attempt(_: Lineup, record: Record) -> Awaitable[Description]:
            if not old:
                return self.soundness.open(record)
            return (
                self.soundness.inspect(record)
                if old.id == _id_of(record)
                else self.soundness.warm(record, old)
            )

        try:
            lineup, choice = await self._choose(parse_reference(text), attempt)
        except (UnavailableError, OSError):
            return  # the route stays as it is, and listings show the fault
        finally:
            del self._following[text]
        if self.routes.get(text) is not old or (not old and epoch != self._epoch):
            return
        self._report(text, lineup, choice, old)
        if old and choice.model and choice.model.id != old.id:
            self._set_route(text, choice.model)
            log.info("switched to a new version", extra={"model": str(choice.model.id)})
        elif old and old.id not in _ids(lineup):
            self._set_route(text, None)

    def _report(self, text: str, lineup: Lineup, choice: Choice, old: Model | None) -> None:
        """Notes why versions were passed over, and logs each reason once."""
        before = self.passed_over.pop(text, {})
        if not old and len(lineup.records) < 2 and not lineup.pin_problem:
            return  # the client is told
        reasons = {version: str(error) for version, error in choice.faults.items()}
        if lineup.pin_problem:
            reasons[lineup.pinned or 0] = lineup.pin_problem
        if not reasons or not lineup.records:
            return
        self.passed_over[text] = reasons
        serving = choice.model or old
        for version, reason in reasons.items() - before.items():
            fields = {"model": str(Reference(lineup.records[0].name, version)) or text, "error": reason}
            if not serving or (not choice.model and serving.id.version == version):
                log.error("cannot load a version, and no other is sound", extra=fields)
            elif old and serving.id == old.id:
                log.error("cannot load a new version; the old one goes on", extra=fields)
            else:
                log.error(
                    "cannot load a version; another serves", extra=fields | {"serving": str(serving.id)}
                )

    def _find_stale(self, routes: Mapping[str, Model]) -> set[str]:
        stale, suspects = set(), self._store.quarantine.suspects()
        for text, model in routes.items():
            try:
                if not self._is_current(parse_reference(text), model, suspects):
                    stale.add(text)
            except ServiceError:
                stale.add(text)
            except OSError:
                pass  # the route stays as it is, and listings show the fault
        return stale

    def _is_current(self, reference: Reference, model: Model, suspects: set[str]) -> bool:
        """It runs at every poll, so it reads one version if that settles it. Raises for damage. Blocks."""
        if reference.is_bare and self._store.names.pin(reference.name):
            record = next(iter(self.lineup(reference).records), None)
        else:
            record = self.find(reference)
        if not record or _id_of(record) != model.id:
            return False
        if reference.is_bare and record.name not in self.folder:  # the folder mends its own copies
            self._store.check(record)
        return not (reference.is_bare and record.digest in suspects)


def _id_of(record: Record) -> ModelId:
    return ModelId(record.name, record.version, record.digest)


def _ids(lineup: Lineup) -> list[ModelId]:
    return [_id_of(record) for record in lineup.records]
