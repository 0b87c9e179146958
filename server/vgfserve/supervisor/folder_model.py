"""One name in `--models`: which of its versions are loaded, and which are served."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Callable, Container, Iterator
from contextlib import ExitStack, asynccontextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from vgfserve.errors import InvalidRequestError, PreconditionError, as_service_error
from vgfserve.protocol.logs import audit
from vgfserve.protocol.models import Config, Description
from vgfserve.store.names import Record
from vgfserve.store.references import check_name
from vgfserve.store.store import Store
from vgfserve.store.watched_folder import FoundFile, ModelFiles, Source, is_numbered
from vgfserve.supervisor.backoff import Failure
from vgfserve.supervisor.configuration.files import ConfigFiles
from vgfserve.supervisor.folder_loads import Loads
from vgfserve.supervisor.registry import Registry
from vgfserve.supervisor.succession import Arrival

log = logging.getLogger(__name__)


class Surroundings(NamedTuple):
    """What all the names share."""

    source: Source
    loads: Loads
    store: Store
    registry: Registry
    poll_seconds: float
    strict_versions: bool


class _Loaded(NamedTuple):
    record: Record
    description: Description
    file: FoundFile


@dataclass
class _Version:
    files: list[FoundFile] = field(default_factory=list)  # those of the latest attempt
    loaded: _Loaded | None = None  # the last that loaded; it goes on serving if a later file is broken
    failure: Failure | None = None
    is_due: bool = False  # for another attempt at the same files
    is_first: bool = False  # nothing was served when the latest attempt was started
    loading: asyncio.Task[None] | None = None
    fitting: Config | None = None  # from the last list of tensors that fitted what is loaded
    pin: ExitStack = field(default_factory=ExitStack)


class FolderModel:
    """Reads and loads run in the background. Each ends in `_advance`, which decides everything."""

    def __init__(self, name: str, surroundings: Surroundings) -> None:
        self.served: dict[int, _Loaded] = {}
        self.config_faults: list[str] = []
        self._name = name
        self._around = surroundings
        self._files = ModelFiles({}, {})
        self._versions: dict[int, _Version] = {}
        self._config = ConfigFiles(name, surroundings.source, surroundings.poll_seconds)
        self._reading: asyncio.Task[None] | None = None
        # `version_policy.latest` gives way to a pin, and to versions that are about to be pinned.
        self._pinned = 0
        self._candidates: list[int] = []

    @property
    def failures(self) -> Iterator[tuple[int, str]]:
        return ((number, each.failure.reason) for number, each in self._versions.items() if each.failure)

    @property
    def is_loading(self) -> bool:
        return bool(self._tasks())

    def follow(self, files: ModelFiles, lost: Container[str] = (), *, retry: bool = False) -> None:
        """`lost` are digests whose copies the store lacks. `retry` cuts short the pauses after faults."""
        # A version may have been refused for differing from one that has now gone.
        has_removal = not self._files.versions.keys() <= files.versions.keys()
        has_work, self._files = files != self._files, files
        for number, version in self._versions.items():
            if version.loading or number not in files.versions:
                continue
            if version.failure:
                version.is_due |= (
                    retry or version.failure.is_due or (has_removal and not version.failure.is_final)
                )
            elif version.loaded:
                version.is_due |= version.loaded.record.digest in lost
            has_work |= version.is_due
        if not self._reading and self._config.wants_retry(retry):
            self._reading = asyncio.create_task(self._read_configuration())
        if has_work:
            self._advance()

    def set_pinned(self, number: int) -> None:
        if number != self._pinned:
            self._pinned = number
            self._advance()

    @asynccontextmanager
    async def offering(self, suits: Callable[[int], bool]) -> AsyncIterator[None]:
        """Meanwhile it serves the newest sound version that suits, even if `latest` would leave that out."""
        with ExitStack() as offers:
            offers.callback(self._advance)
            for number in filter(suits, self._allowed()):
                self._candidates.append(number)
                offers.callback(self._candidates.remove, number)
                if number not in self.served:
                    self._advance()
                    await self.settled()
                if number in self.served:
                    break
            yield

    async def settled(self) -> None:
        while tasks := self._tasks():
            await asyncio.wait(tasks)

    def _tasks(self) -> list[asyncio.Task[None]]:
        tasks = self._reading, *(version.loading for version in self._versions.values())
        return [task for task in tasks if task and not task.done()]

    def _advance(self) -> None:
        found = self._files.versions
        if found and not self._reading and not self._config.is_current(self._files.others):
            self._reading = asyncio.create_task(self._read_configuration())
        if self._reading:
            if found:
                return  # the configuration may choose other versions
            self._reading.cancel()

        allowed = self._allowed()
        kept = [number for number in allowed if number == self._pinned or number in self._candidates]
        wanted = list(dict.fromkeys(self._wanted(allowed) + kept))
        for number in wanted:
            version = self._versions.setdefault(number, _Version())
            if version.files != found[number] or version.is_due:
                self._start_loading(number, version)
        loaded = {number: each.loaded for number, each in self._versions.items() if each.loaded}
        sound = [number for number in allowed if number in loaded]
        serving = sound[: self._config.configuration.latest or None] + [
            each for each in kept if each in loaded
        ]
        if not serving:  # what served goes on until its successor does, or for good if that is broken
            has_hope = any(self._versions[number].loading for number in wanted)
            serving = [number for number in self.served if has_hope or number in found]
        self._publish({number: loaded[number] for number in sorted(serving)})
        for number in self._versions.keys() - {*wanted, *serving}:
            version = self._versions.pop(number)
            version.pin.close()
            if version.loading:
                version.loading.cancel()

    def _allowed(self) -> list[int]:
        """By `version_policy.specific`, newest first. If it names none that exists, those in use stay."""
        found = self._files.versions.keys()
        if specific := self._config.configuration.specific:
            return sorted(found & specific or found & self._versions or found, reverse=True)
        return sorted(found, reverse=True)

    def _wanted(self, allowed: list[int]) -> list[int]:
        """By `version_policy.latest`, for which a broken version does not count."""
        room = self._config.configuration.latest or len(allowed)
        for index, number in enumerate(allowed):
            version = self._versions.get(number)
            room -= not (version and version.failure and not version.loaded)
            if not room:
                return allowed[: index + 1]
        return allowed

    async def _read_configuration(self) -> None:
        try:
            await self._config.read(self._files.others)
        finally:
            self._reading = None
        self._advance()

    def _start_loading(self, number: int, version: _Version) -> None:
        files = self._files.versions[number]
        before = version.failure if files == version.files else None
        if version.loading:
            version.loading.cancel()
        version.files, version.is_due, version.is_first = files, False, not self.served
        version.loading = asyncio.create_task(self._load(number, version, before))

    async def _load(self, number: int, version: _Version, before: Failure | None) -> None:
        async with self._around.loads.turn():
            started, file = time.monotonic(), version.files[0]
            try:
                check_name(self._name)
                if len(version.files) > 1:
                    raise InvalidRequestError(f"{version.files[1].path} claims the same name and version")
                await self._take(number, version, file)
            except Exception as error:
                # The operator reads this, and is best served by the system's own words.
                known = PreconditionError(error) if isinstance(error, OSError) else as_service_error(error)
                failure = Failure.of(known, started, self._around.poll_seconds, before)
                version.failure = failure._replace(reason=f"{file.path}: {known}")
                if not before or before.reason != version.failure.reason:
                    fields = {"file": self._location(file.path), "error": str(known)}
                    log.error("cannot serve a file in the model folder", extra=fields)
        version.loading = None
        self._advance()

    async def _take(self, number: int, version: _Version, file: FoundFile) -> None:
        old = version.loaded
        # A number is a promise of the same content. A file without one is meant to be replaced.
        promised = old.record.digest if old and is_numbered(old.file) and is_numbered(file) else ""
        arrival = Arrival(number, self._files.versions, version.is_first)
        model = await self._around.loads.load(
            file, self._name, arrival, promised if self._around.strict_versions else ""
        )
        digest = model.id.digest
        version.pin.close()
        version.pin.enter_context(self._around.store.pinning(digest))
        record = Record(self._name, number, digest, file.changed_ns / 1e9)
        version.loaded, version.failure = _Loaded(record, model.description, file), None
        if old and old.record.digest != digest:
            version.fitting = None
        if promised not in ("", digest):
            fields = {"file": self._location(file.path), "model": f"{self._name}:{number}", "was": promised}
            log.warning("a version in the model folder was overwritten", extra=fields | {"digest": digest})

    def _publish(self, served: dict[int, _Loaded]) -> None:
        config, found = self._config, self._files.versions.keys()
        faults = list(config.faults) if found else []
        if found and (absent := sorted(config.configuration.specific - found)):
            faults.append(f"{config.path}: version_policy.specific names {absent}, which the folder lacks")
        configs = {number: self._bind(number, loaded, faults) for number, loaded in served.items()}
        for fault in faults:
            if fault not in self.config_faults:
                log.error(
                    "cannot follow a model's configuration", extra={"model": self._name, "error": fault}
                )
        self._around.registry.set_folder_versions(self._name, [x.record for x in served.values()], configs)
        self._report_changes(served)
        self.served, self.config_faults = served, faults

    def _bind(self, number: int, loaded: _Loaded, faults: list[str]) -> Config:
        version, configuration = self._versions[number], self._config.configuration
        try:
            config = self._config.bind(number, loaded.description)
        except InvalidRequestError as error:
            faults.append(f"{self._config.path} does not fit version {number}: {error}")
            return version.fitting or self._config.bind_loosely(number, loaded.description)
        version.fitting = config if configuration.inputs or configuration.outputs else None
        return config

    def _report_changes(self, served: dict[int, _Loaded]) -> None:
        for number, (record, _, file) in served.items():
            old = self.served.get(number)
            if not old or old.record.digest != record.digest:
                model, source = f"{self._name}:{number}", self._location(file.path)
                log.info("serving a file in the model folder", extra={"file": source, "model": model})
                audit("replace" if old else "load", model=model, source=source, digest=record.digest)
        for number in sorted(self.served.keys() - served):
            model, source = f"{self._name}:{number}", self._location(self.served[number].file.path)
            reason = "version_policy leaves it out" if number in self._files.versions else "its file is gone"
            log.warning("unloading a version of the model folder", extra={"model": model, "reason": reason})
            audit("unload", model=model, source=source)

    def _location(self, path: str) -> str:
        return f"{self._around.source.location}/{path}"
