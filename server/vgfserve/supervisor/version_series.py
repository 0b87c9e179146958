"""Which versions a scrape shows, and in what state. It changes nothing in the catalog, and loads nothing."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from vgfserve.protocol.counts import Usage
from vgfserve.store.names import Record
from vgfserve.store.watched_folder import Version
from vgfserve.supervisor.catalog import Catalog
from vgfserve.supervisor.child import BEAT_SECONDS
from vgfserve.supervisor.statistics import MAX_LABELS, MAX_VERSIONS, OTHER_VERSIONS, Statistics


class VersionSeries(NamedTuple):
    name: str
    number: int
    states: tuple[str, ...] = ()
    usage: Usage | None = None  # None if it has never been served
    digest: str = ""


class VersionSurvey:
    def __init__(self, catalog: Catalog, statistics: Statistics) -> None:
        self._catalog = catalog
        self._registry = catalog._registry
        self._statistics = statistics
        self._records: dict[str, list[Record]] = {}  # by name, as last read
        self._reading: asyncio.Task[None] | None = None

    async def refresh(self) -> None:
        """A store that hangs holds up no scrape, and only one thread."""
        if not self._reading or self._reading.done():
            self._reading = asyncio.create_task(self._read())
        await asyncio.wait([self._reading], timeout=BEAT_SECONDS)

    def series(self) -> list[VersionSeries]:
        counted = self._statistics.version_series()
        room = MAX_VERSIONS - len(counted)
        found = {OTHER_VERSIONS: VersionSeries(*OTHER_VERSIONS, usage=counted[OTHER_VERSIONS])}
        broken = list(self._catalog.folder_problems)
        for name, records in self._records.items():
            broken += [(name, record.version) for record in records if not record.digest]
            chosen = self._chosen(name, records)
            for _, number, digest, _ in records:
                usage = counted.get((name, number))
                if not usage and number == chosen and room:  # zeros, so that a rate covers its first requests
                    usage, room = Usage(), room - 1
                if usage:
                    states = self._states(name, is_chosen=number == chosen) if digest else ()
                    found[name, number] = VersionSeries(name, number, states, usage, digest)
        for version in sorted(set(broken))[:MAX_LABELS]:
            series = found.get(version, VersionSeries(*version))
            found[version] = series._replace(states=(*series.states, "broken"))
        return list(found.values())

    def _chosen(self, name: str, records: list[Record]) -> int:
        """The version that the bare name leads to."""
        if model := self._catalog.routes.get(name):
            return model.id.version
        return max((record.version for record in records if record.digest), default=0)

    def _states(self, name: str, *, is_chosen: bool) -> tuple[str, ...]:
        if name in self._registry.unloaded:
            return ("unloaded",)
        return ("serving",) if is_chosen else ("standby",)

    async def _read(self) -> None:
        # Taken first, or a version that is stored during the reading would pass for deleted.
        counted: set[Version] = self._statistics.version_series().keys() - {OTHER_VERSIONS}
        names = {name for name, _ in counted} | {model.id.name for model in self._catalog.routes.values()}
        names |= self._statistics.names
        records = await asyncio.to_thread(self._read_records, names - {""})
        # One that cannot be read stays as it was. Listings show the fault.
        self._records = {name: records.get(name, self._records.get(name, [])) for name in sorted(names)}
        existing = {(name, record.version) for name in records for record in records[name]}
        self._statistics.drop_version_series(each for each in counted - existing if each[0] in records)

    def _read_records(self, names: Iterable[str]) -> dict[str, list[Record]]:
        records = {}
        for name in names:
            with suppress(OSError):
                records[name] = self._registry.versions(name)
        return records
