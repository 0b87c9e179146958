"""What a new version changes for a name's clients. Each change is a warning or, if strict, a refusal."""

import asyncio
from collections.abc import Container
from contextlib import suppress
from typing import NamedTuple

from vgfserve.errors import InvalidRequestError, PreconditionError
from vgfserve.protocol.models import Description, Model
from vgfserve.store.names import Record, Refusal
from vgfserve.store.references import Reference
from vgfserve.store.store import Store
from vgfserve.supervisor.registry import Registry
from vgfserve.supervisor.signature_changes import signature_change


class Arrival(NamedTuple):
    """How a file of the model folder came."""

    version: int
    present: Container[int]  # the versions of its name that the folder has
    is_first: bool  # it was found while no version of its name was serving


class Succession:
    """Each check returns its warnings."""

    def __init__(self, store: Store, registry: Registry, name: str, *, strict: bool) -> None:
        self._store = store
        self._registry = registry
        self._name = name
        self._strict = strict

    async def check_upload(self, new: Description) -> list[str]:
        changes = self._judge(await self._signature_change(new))
        return changes + self._check_config(new)

    async def check_load(self, version: int, new: Description, *, is_to_serve: bool) -> list[str]:
        records, pinned = await asyncio.to_thread(self._registry.lineup, Reference(self._name))
        if is_to_serve and records and pinned not in (None, version):
            raise PreconditionError(
                f"{self._name!r} is pinned to version {pinned}, so version {version} would not serve; "
                "clear the pin first (vgf-serve pin --clear)"
            )
        old = await asyncio.to_thread(self._store.names.find, self._name, version)
        is_replacing = old and old.digest != new.digest
        changes = self._judge(f"it replaces the bytes of {self._name}:{version}" if is_replacing else "")
        return changes + (self._judge(await self._signature_change(new)) if is_to_serve else [])

    async def check_folder_file(self, arrival: Arrival, new: Description) -> list[str]:
        """After a restart nothing is serving to compare with, so the store remembers each refusal."""
        name, registry, version = self._name, self._registry, arrival.version
        if (version, new.digest) in [(each.version, each.digest) for each in registry.folder.get(name, ())]:
            return []  # it is only being copied again
        before = await asyncio.to_thread(self._store.names.refusal, name, new.digest)
        old = await registry.serving(name) if name in registry.folder and not arrival.is_first else None
        if old:
            found = Refusal(old.id.version, signature_change(old, new) if version >= old.id.version else "")
        else:
            found = before if before and before.serving < version else Refusal(0, "")
        # If the old version's file is gone, a refusal would leave the name with nothing.
        refusal = found if self._strict and found.reason and found.serving in arrival.present else None
        if refusal != before:
            await asyncio.to_thread(self._store.set_refusal, name, new.digest, refusal)
        if refusal:
            raise _refused(refusal.reason)
        return ([found.reason] if found.reason else []) + self._check_config(new)

    async def check_pin(self, stored: Record) -> list[str]:
        """For a version that has just been stored."""
        lineup = await asyncio.to_thread(self._registry.lineup, Reference(self._name))
        if not lineup.records or lineup.pinned is None or lineup.records[0].version == stored.version:
            return []
        return [
            f"it does not serve as {self._name!r}, which is pinned to version {lineup.pinned}; "
            "pin this version, or clear the pin"
        ]

    async def _signature_change(self, new: Description) -> str:
        old: Model | None = None
        with suppress(OSError):  # storing the version reports that
            old = await self._registry.serving(self._name)
        return signature_change(old, new) if old else ""

    def _check_config(self, new: Description) -> list[str]:
        try:
            if config := self._registry.load_configs.get(self._name):
                config.bind(new)
        except InvalidRequestError as error:
            return [f"it is served with no configuration, since {error}"]
        return []

    def _judge(self, change: str) -> list[str]:
        if change and self._strict:
            raise _refused(change)
        return [change] if change else []


def _refused(change: str) -> PreconditionError:
    return PreconditionError(f"the version is refused (--strict-versions), since {change}")
