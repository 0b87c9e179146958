"""Which versions a scrape shows, and in what state. It changes nothing in the catalog, and loads nothing."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from vgfserve.protocol.counts import Usage
from vgfserve.store.references import Reference
from vgfserve.store.watched_folder import Version
from vgfserve.supervisor.catalog import Catalog
from vgfserve.supervisor.child import BEAT_SECONDS
from vgfserve.supervisor.lineup import Lineup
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
        self._registry = catalog.registry
        self._statistics = statistics
        self._lineups: dict[str, Lineup] = {}  # by name, as last read
        self._reading: asyncio.Task[None] | None = None

    async def refresh(self) -> None:
        """A store that hangs holds up no scrape, and only one thread."""
        if not self._reading or self._reading.done():
            self._reading = asyncio.create_task(self._read())
        await asyncio.wait([self._reading], timeout=BEAT_SECONDS)

    def series(self) -> list[VersionSeries]:
        counted, broken = self._statistics.version_series(), self._broken()
        room = MAX_VERSIONS - len(counted)
        found = {OTHER_VERSIONS: VersionSeries(*OTHER_VERSIONS, usage=counted[OTHER_VERSIONS])}
        for name, (records, pinned) in self._lineups.items():
            route = self._catalog.routes.get(name)
            sound = (record.version for record in records if (name, record.version) not in broken)
            serving = route.id.version if route else next(sound, 0)
            for _, number, digest, _ in records:
                usage = counted.get((name, number))
                if not usage and number == serving and room:
                    usage, room = Usage(), room - 1  # zeros, so that a rate covers its first requests
                if usage:
                    state = "serving" if number == serving else "standby"
                    states = ("unloaded" if name in self._registry.unloaded else state,)
                    found[name, number] = VersionSeries(name, number, states, usage, digest)
            if pinned:
                _add_state(found, (name, pinned), "pinned")
        for version in sorted(broken)[:MAX_LABELS]:
            _add_state(found, version, "broken")
        return list(found.values())

    def _broken(self) -> set[Version]:
        """As far as is known without a look at the models."""
        broken = set(self._catalog.folder_problems)
        for name, lineup in self._lineups.items():
            broken |= {(name, record.version) for record in lineup.records if not record.digest}
            broken |= {(name, number) for number in self._registry.passed_over.get(name, ())}
        return broken

    async def _read(self) -> None:
        # Taken first, or a version that is stored during the reading would pass for deleted.
        counted = self._statistics.version_series().keys() - {OTHER_VERSIONS}
        routed = {model.id.name for model in self._catalog.routes.values() if model.id.name}
        names = sorted({name for name, _ in counted} | routed | self._statistics.names)
        lineups = await asyncio.to_thread(self._read_lineups, names)
        existing = {(name, record.version) for name in lineups for record in lineups[name].records}
        self._statistics.drop_version_series(each for each in counted - existing if each[0] in lineups)
        known = self._lineups | lineups
        self._lineups = {name: known[name] for name in names if name in known}

    def _read_lineups(self, names: Iterable[str]) -> dict[str, Lineup]:
        lineups = {}
        for name in names:
            with suppress(OSError):  # it stays as it was, and listings show the fault
                lineups[name] = self._registry.lineup(Reference(name))
        return lineups


def _add_state(found: dict[Version, VersionSeries], version: Version, state: str) -> None:
    series = found.get(version, VersionSeries(*version))
    found[version] = series._replace(states=(*series.states, state))
