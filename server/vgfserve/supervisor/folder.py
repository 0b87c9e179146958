"""Serves the files in `--models`.

Each is copied into the store, so that editing it cannot disturb a model that is running.
"""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from vgfserve.errors import DamagedError, InvalidRequestError, PreconditionError, as_service_error
from vgfserve.protocol.control import File
from vgfserve.protocol.settings import MIB
from vgfserve.store.names import Record
from vgfserve.store.references import check_name
from vgfserve.store.store import Store
from vgfserve.store.watched_folder import FoundFile, Version, WatchedFolder
from vgfserve.supervisor.backoff import Failure
from vgfserve.supervisor.registry import Registry
from vgfserve.supervisor.upload import Upload

log = logging.getLogger(__name__)


@dataclass
class _Tracked:
    files: list[FoundFile] = field(default_factory=list)
    record: Record | None = None  # the last that loaded; it goes on serving if a later file is broken
    failure: Failure | None = None
    pin: ExitStack = field(default_factory=ExitStack)


class Folder:
    def __init__(
        self,
        root: Path | str,
        poll_seconds: float,
        store: Store,
        registry: Registry,
        upload: Callable[[File, str], Upload],
    ) -> None:
        self._watched = WatchedFolder(Path(root))
        self.source_problem = ""  # why the folder or bucket as a whole cannot be followed
        self._poll_seconds = poll_seconds
        self._store = store
        self._registry = registry
        self._upload = upload
        self._tracked: dict[str, dict[int, _Tracked]] = {}  # by name and version
        self._scanning = asyncio.Lock()

    @property
    def problems(self) -> dict[Version, str]:
        return {
            (_text(name), number): _text(tracked.failure.reason)
            for name, versions in self._tracked.items()
            for number, tracked in versions.items()
            if tracked.failure
        }

    async def scan(self, retry: str = "") -> None:
        """Loads what has changed, broken files whose time has come, and those of the name `retry`."""
        async with self._scanning:
            for name, (stale, gone) in (await asyncio.to_thread(self._find_changes, retry)).items():
                versions = self._tracked.setdefault(name, {})
                for number, files in stale.items():
                    await self._update(name, number, versions.setdefault(number, _Tracked()), files)
                for number in gone:
                    versions.pop(number).pin.close()
                records = sorted(tracked.record for tracked in versions.values() if tracked.record)
                self._registry.set_folder_versions(name, records, {})
                if not versions:
                    del self._tracked[name]

    def _find_changes(self, retry: str) -> dict[str, tuple[dict[int, list[FoundFile]], list[int]]]:
        """By name, the versions to load and those that are gone. In a thread, since folders can be large."""
        found, stored = self._watched.scan(), self._store.manifests.digests()
        changes: dict[str, tuple[dict[int, list[FoundFile]], list[int]]] = {}
        for (name, number), files in sorted(found.items()):
            tracked = self._tracked.get(name, {}).get(number)
            if tracked is None or tracked.files != files:
                is_stale = True
            elif tracked.failure:
                is_stale = name == retry or tracked.failure.is_due
            else:
                is_stale = tracked.record is None or not self._has_copy(tracked.record.digest, stored)
            if is_stale:
                changes.setdefault(name, ({}, []))[0][number] = files
        for name, versions in self._tracked.items():
            for number in versions:
                if (name, number) not in found:
                    changes.setdefault(name, ({}, []))[1].append(number)
        return changes

    def _has_copy(self, digest: str, stored: set[str]) -> bool:
        """Another replica may have evicted it, or it may be damaged."""
        try:
            self._store.blobs.check(digest)
        except DamagedError:
            return False
        except OSError:
            pass  # that says nothing of the copy, and listings show the fault
        return digest in stored

    async def _update(self, name: str, number: int, tracked: _Tracked, files: list[FoundFile]) -> None:
        path, started = Path(files[0].path), time.monotonic()
        before = tracked.failure if files == tracked.files else None
        tracked.files = files
        try:
            check_name(name)
            if len(files) > 1:
                raise InvalidRequestError(f"{files[1].path} claims the same name and version")
            digest = await self._copy(path, name)
        except Exception as error:
            # The operator reads this, and is best served by the system's own words.
            known = PreconditionError(error) if isinstance(error, OSError) else as_service_error(error)
            failure = Failure.of(known, started, self._poll_seconds, before)
            tracked.failure = failure._replace(reason=f"{path.relative_to(self._watched.root)}: {known}")
            if not before or before.reason != tracked.failure.reason:
                log.error(
                    "cannot serve a file in the model folder", extra={"file": str(path), "error": str(known)}
                )
            return
        tracked.pin.close()
        tracked.pin.enter_context(self._store.pinning(digest))
        tracked.record, tracked.failure = Record(name, number, digest, files[0].stamp.changed_ns / 1e9), None
        log.info("serving a file in the model folder", extra={"file": str(path), "model": f"{name}:{number}"})

    async def _copy(self, path: Path, name: str) -> str:
        with path.open("rb") as file, self._upload(File(path.stat().st_size), name) as upload:
            await upload.begin()
            while data := await asyncio.to_thread(file.read, 8 * MIB):
                await upload.write(data)
            return (await upload.finish_unnamed()).id.digest


def _text(text: str) -> str:
    """File names need not be valid UTF-8, as messages must."""
    return text.encode(errors="replace").decode()
