"""Changes which stored version a name serves. That version is warm before it takes any traffic."""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import suppress

from vgfserve.errors import InvalidRequestError, NotFoundError, PreconditionError, ServiceError
from vgfserve.protocol.control import with_warnings
from vgfserve.protocol.models import Description, Model
from vgfserve.store.names import Record
from vgfserve.store.references import Reference, parse_reference
from vgfserve.store.store import Store
from vgfserve.supervisor.lineup import Lineup
from vgfserve.supervisor.load_config import LoadConfig
from vgfserve.supervisor.loader import Loader
from vgfserve.supervisor.registry import Choice, Registry
from vgfserve.supervisor.signature_changes import signature_change

log = logging.getLogger(__name__)


class Rollouts:
    """Each change returns the version that the name now means, with warnings for whoever asked."""

    def __init__(self, store: Store, registry: Registry, loader: Loader) -> None:
        self._store = store
        self._registry = registry
        self._loader = loader

    async def load(self, name: str, config: LoadConfig | None) -> Model:
        choice = await self._warm_first((await self._lineup(Reference(name))).records)
        model = choice.require()
        if config:
            config.bind(model.description)
        self._registry.configure(name, config)
        self._registry.unloaded.discard(name)
        return await self._switch(choice)

    async def unload(self, name: str) -> None:
        records = await asyncio.to_thread(self._registry.versions, name)
        self._registry.unloaded.add(name)
        self._registry.forget(name)
        for record in records:
            self._loader.unload(record.digest)

    async def pin(self, text: str) -> Model:
        reference = parse_reference(text)
        if not reference.version:
            raise InvalidRequestError(f"expected NAME:VERSION to pin, got {text[:80]!r}")
        return await self._pin(await self._warm_first((await self._lineup(reference)).records))

    async def clear_pin(self, name: str) -> Model:
        records, pinned = await asyncio.to_thread(self._registry.lineup, Reference(name))
        if not records:
            if pinned is not None:  # it would hold for whatever takes the name next
                await asyncio.to_thread(self._store.clear_pin, name)
            raise NotFoundError(f"there is no model {name!r}{'; its pin is cleared' * (pinned is not None)}")
        choice = await self._warm_first(Lineup.of(records, None).records)
        choice.require()
        await asyncio.to_thread(self._store.clear_pin, name)
        log.info("pin cleared", extra={"model": name})
        return await self._switch(choice)

    async def roll_back(self, name: str, version: int) -> Model:
        records = (await self._lineup(Reference(name))).records
        choice = await self._warm_first(sorted((x for x in records if x.version < version), reverse=True))
        if not choice.model:
            fault = f"{name!r} has no {'sound ' * bool(choice.faults)}version before {version}"
            raise PreconditionError("; ".join([fault, *_describe_faults(choice)]))
        return await self._pin(choice)

    async def _lineup(self, reference: Reference) -> Lineup:
        lineup = await asyncio.to_thread(self._registry.lineup, reference)
        if not lineup.records:
            raise NotFoundError(f"there is no model {str(reference)!r}")
        return lineup

    async def _warm_first(self, records: Sequence[Record]) -> Choice:
        registry = self._registry

        async def warm(record: Record) -> Description:
            registry.soundness.retry(record.digest)
            return await registry.soundness.warm(record, registry.routes.get(record.name))

        return await registry.first_sound(records, warm)

    async def _pin(self, choice: Choice) -> Model:
        name, version, _ = pinned = choice.require().id
        await asyncio.to_thread(
            self._store.set_pin, name, version, is_stored=name not in self._registry.folder
        )
        log.info("version pinned", extra={"model": str(pinned)})
        return await self._switch(choice)

    async def _switch(self, choice: Choice) -> Model:
        registry, model = self._registry, choice.require()
        name, warnings = model.id.name, _describe_faults(choice)
        if (old := registry.routes.get(name)) and (change := signature_change(old, model.description)):
            warnings.append(change)
        registry.forget(name)
        if name in registry.unloaded:
            self._loader.unload(model.id.digest)
            warnings.append(f"{name!r} is unloaded here, and stays so until it is loaded")
        else:
            with suppress(ServiceError):  # the change has been made, whatever has happened since
                await registry.resolve(name)
        for warning in warnings:
            log.warning("model has a warning", extra={"model": str(model.id), "warning": warning})
        return with_warnings(model, warnings)


def _describe_faults(choice: Choice) -> list[str]:
    return [f"version {version} cannot be served: {error}" for version, error in choice.faults.items()]
