"""What this replica has and what of it is broken: for listings, and for readiness."""

import asyncio
import logging
from collections.abc import Mapping
from contextlib import suppress
from itertools import groupby
from typing import NamedTuple

from vgfserve.errors import NotFoundError, ServiceError, as_service_error
from vgfserve.protocol.control import Listing, Standing
from vgfserve.protocol.models import Model
from vgfserve.store.names import Record
from vgfserve.store.references import Reference
from vgfserve.store.store import Store
from vgfserve.supervisor.lineup import Lineup
from vgfserve.supervisor.registry import Registry

log = logging.getLogger(__name__)

Problems = Mapping[tuple[str, int], str]  # by name and version; version 0 stands for the name as a whole


class _Survey(NamedTuple):
    records: list[Record]
    lineups: dict[str, Lineup]
    broken: dict[tuple[str, int], str]


class Inventory:
    def __init__(self, store: Store, registry: Registry, *, strict: bool) -> None:
        self.is_ready = False  # as `assess` last found
        self._store = store
        self._registry = registry
        self._strict = strict
        self._obstacle = ""
        self._sound: Record | None = None  # looked at first, which spares most polls a survey
        self._assessing = asyncio.Lock()

    async def listing(self, folder_problems: Problems) -> Listing:
        registry = self._registry
        records, lineups, broken = await self._survey()
        sound = await asyncio.to_thread(self._check_files, records, broken)
        models = []
        for record in sound:
            try:
                models.append(registry.model_of(record, await registry.soundness.describe(record.digest)))
            except NotFoundError:
                pass  # it was deleted meanwhile
            except ServiceError as error:
                broken[_key(record)] = str(error)
        unfit = broken.keys() | (await asyncio.to_thread(self._quarantined, models)).keys()
        standings = {}
        for name, lineup in lineups.items():
            first = next((each.version for each in lineup.records if _key(each) not in unfit), 0)
            standings[name] = self._standing(name, first, lineup.pinned)
        return Listing(models, broken | dict(folder_problems), standings)

    async def standing(self, name: str) -> Standing:
        serving = await self._registry.serving(name)
        pinned = await asyncio.to_thread(self._store.names.firmly_pinned, name)
        return self._standing(name, serving.id.version if serving else 0, pinned)

    async def assess(self, folder_problems: Problems, with_configs: Problems, source_problem: str) -> None:
        """Unnamed models and unloaded names count neither for readiness nor against it."""
        async with self._assessing:
            if self._strict:
                obstacle = await self._find_any_fault(with_configs)
                if not obstacle and not self._sound:
                    obstacle = source_problem
            else:
                obstacle = await self._find_why_nothing_serves(folder_problems, source_problem)
            if obstacle and obstacle != self._obstacle:
                log.error("not ready", extra={"reason": obstacle})
            elif self._obstacle and not obstacle:
                log.info("ready again")
            self._obstacle, self.is_ready = obstacle, not obstacle

    async def _find_any_fault(self, problems: Problems) -> str:
        models, broken, _ = await self.listing(problems)
        named = [model for model in models if model.id.name]
        loaded = (model for model in named if model.id.name not in self._registry.unloaded)
        self._sound = next((Record(*model.id, model.created) for model in loaded), None)
        return self._describe_first({**broken, **await asyncio.to_thread(self._quarantined, named)})

    async def _find_why_nothing_serves(self, folder_problems: Problems, source_problem: str) -> str:
        registry = self._registry
        if (known := self._sound) and known.name not in registry.unloaded.union(registry.passed_over):
            with suppress(ServiceError, OSError):
                if await asyncio.to_thread(registry.find, Reference(known.name, known.version)) == known:
                    await registry.soundness.inspect(known)
                    return ""
        self._sound = None
        records, _, broken = await self._survey()
        for record in reversed(records):
            if record.name and record.name not in registry.unloaded and _key(record) not in broken:
                try:
                    await registry.soundness.inspect(record)
                except (ServiceError, OSError) as error:
                    if await asyncio.to_thread(registry.find, Reference(*_key(record))):  # else just deleted
                        broken[_key(record)] = str(as_service_error(error))
                else:
                    self._sound = record
                    return ""
        return self._describe_first({**folder_problems, **broken}) or source_problem

    def _describe_first(self, problems: Problems) -> str:
        for (name, version), reason in problems.items():
            if name not in self._registry.unloaded and not name.startswith("sha256:"):
                return f"{Reference(name, version)}: {reason}"
        return ""

    def _standing(self, name: str, first_sound: int, pinned: int | None) -> Standing:
        if name in self._registry.unloaded:
            return Standing(0, pinned or 0, unloaded=True)
        route = self._registry.routes.get(name)
        return Standing(route.id.version if route else first_sound, pinned or 0)

    async def _survey(self) -> _Survey:
        """`broken` has what is known without a look at the models' files."""
        survey = await asyncio.to_thread(self._read_names)
        for record in survey.records:
            if reason := self._registry.passed_over.get(record.name, {}).get(record.version):
                survey.broken[_key(record)] = reason
        return survey

    def _read_names(self) -> _Survey:
        records, unreadable = self._registry.survey()
        lineups, broken = {}, {}
        for name, versions in groupby((each for each in records if each.name), lambda each: each.name):
            try:
                lineup = lineups[name] = Lineup.of(list(versions), self._store.names.pin(name))
            except OSError as error:
                unreadable[name] = error
            else:
                if lineup.pin_problem:
                    broken[name, lineup.pinned or 0] = lineup.pin_problem
        broken |= {(name, 0): str(as_service_error(error)) for name, error in unreadable.items()}
        return _Survey(records, lineups, broken)

    def _check_files(self, records: list[Record], broken: dict[tuple[str, int], str]) -> list[Record]:
        """Returns the sound ones, and adds the others to `broken`. One fault spoils no other entry."""
        digests: set[str] = set()
        for record in records:
            try:
                if record.digest not in digests:
                    self._store.check(record)
                    digests.add(record.digest)
            except (ServiceError, OSError) as error:
                if self._registry.find(
                    Reference(record.name, record.version, "" if record.name else record.digest)
                ):
                    broken[_key(record)] = str(as_service_error(error))
        return [record for record in records if record.digest in digests and _key(record) not in broken]

    def _quarantined(self, models: list[Model]) -> dict[tuple[str, int], str]:
        quarantine = self._store.quarantine
        suspects = quarantine.suspects()
        return {
            (model.id.name, model.id.version): "it is quarantined"
            for model in models
            if model.id.digest in suspects
            and quarantine.holds(model.id.digest, model.description.has_shaders)
        }


def _key(record: Record) -> tuple[str, int]:
    return record.name or record.digest, record.version
