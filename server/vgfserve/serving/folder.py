"""Serves the files in `--models`: `name.vgf`, `name/model.vgf`, and Triton's `name/1/model.vgf`.

Each file is copied into the store, so that editing it cannot disturb a model that is running.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from stat import S_ISLNK, S_ISREG
from typing import NamedTuple, TypeAlias

from vgfserve.runtime import DeviceError, WorkloadError
from vgfserve.serving.errors import InvalidRequestError, ServingError
from vgfserve.serving.references import VERSION, check_name
from vgfserve.serving.registry import Registry
from vgfserve.serving.store import Record, Store

log = logging.getLogger(__name__)

_SUFFIXES = (".vgf", ".pte")

Version: TypeAlias = tuple[str, int]


class _Found(NamedTuple):
    path: Path
    inode: int
    size: int
    changed: int


@dataclass
class _Tracked:
    files: list[_Found] = field(default_factory=list)
    record: Record | None = None  # the last that loaded; it goes on serving if a later file is broken
    problem: str = ""
    pin: ExitStack = field(default_factory=ExitStack)


class Folder:
    def __init__(
        self, root: Path, store: Store, registry: Registry, load: Callable[[Path, str], Awaitable[str]]
    ) -> None:
        """`load` stores and warms a file for a name, and returns its digest."""
        self._root = root
        self._store = store
        self._registry = registry
        self._load = load
        self._tracked: dict[Version, _Tracked] = {}
        self._misplaced: set[Path] = set()
        self._scanning = asyncio.Lock()

    @property
    def problems(self) -> dict[Version, str]:
        return {
            (_text(name), number): _text(tracked.problem)
            for (name, number), tracked in self._tracked.items()
            if tracked.problem
        }

    async def scan(self, retry: str = "") -> None:
        """Loads what has changed, and the broken files of the name `retry`."""
        async with self._scanning:
            found, stored = await asyncio.to_thread(lambda: (self._list(), self._store.digests()))
            for name in sorted({name for name, _ in found.keys() | self._tracked.keys()}):
                for version in sorted(version for version in found if version[0] == name):
                    tracked = self._tracked.setdefault(version, _Tracked())
                    evicted = tracked.record and not tracked.problem and tracked.record.digest not in stored
                    if tracked.files != found[version] or evicted or (name == retry and tracked.problem):
                        tracked.files = found[version]
                        await self._update(version, tracked)
                for version in self._tracked.keys() - found.keys():
                    if version[0] == name:
                        self._tracked.pop(version).pin.close()
                self._publish(name)

    async def _update(self, version: Version, tracked: _Tracked) -> None:
        name, number = version
        path = tracked.files[0].path
        try:
            check_name(name)
            if len(tracked.files) > 1:
                raise InvalidRequestError(f"{tracked.files[1].path} claims the same name and version")
            digest = await self._load(path, name)
        except (ServingError, WorkloadError, DeviceError, OSError) as error:
            tracked.problem = f"{path.relative_to(self._root)}: {error}"
            log.error(
                "cannot serve a file in the model folder", extra={"file": str(path), "error": str(error)}
            )
            return
        tracked.pin.close()
        tracked.pin.enter_context(self._store.pinned(digest))
        tracked.record, tracked.problem = Record(name, number, digest, tracked.files[0].changed / 1e9), ""
        log.info("serving a file in the model folder", extra={"file": str(path), "model": f"{name}:{number}"})

    def _publish(self, name: str) -> None:
        records = sorted(
            tracked.record
            for (owner, _), tracked in self._tracked.items()
            if owner == name and tracked.record
        )
        if records != self._registry.folder.get(name, []):
            self._registry.folder[name] = records
            if not records:
                del self._registry.folder[name]
            self._registry.forget(name)

    def _list(self) -> dict[Version, list[_Found]]:
        found: dict[Version, list[_Found]] = {}
        misplaced: set[Path] = set()
        for path in sorted(self._root.iterdir()):
            with suppress(FileNotFoundError):
                for file in _model_files(path):
                    if not (version := _version_of(file.relative_to(self._root))):
                        misplaced.add(file)
                    elif entry := _examine(file):
                        found.setdefault(version, []).append(entry)
        for file in sorted(misplaced - self._misplaced):
            log.warning(
                "skipping a file in the model folder",
                extra={"file": str(file), "expected": "NAME/model.vgf or NAME/VERSION/model.vgf, from 1 up"},
            )
        self._misplaced = misplaced
        return found


def _model_files(path: Path) -> list[Path]:
    """At or below an entry of the folder, by their names alone."""
    # Hidden entries are editors' and copy tools' unfinished files, and Kubernetes' own.
    if path.name.startswith("."):
        return []
    return [
        file
        for file in sorted([path, *path.glob("*"), *path.glob("*/*")])
        if file.suffix.lower() in _SUFFIXES
        and not any(part.startswith(".") for part in file.relative_to(path).parts)
    ]


def _version_of(relative: Path) -> Version | None:
    match relative.with_suffix("").parts:
        case [name]:
            return name, 1
        case [name, stem] if stem.lower() == "model":
            return name, 1
        case [name, number, stem] if stem.lower() == "model" and VERSION.fullmatch(number):
            return name, int(number)
    return None


def _examine(path: Path) -> _Found | None:
    try:
        status = path.stat()
    except OSError:
        status = path.lstat()  # a link to nothing is listed too, so that it is reported as broken
    if S_ISREG(status.st_mode) or S_ISLNK(status.st_mode):
        return _Found(path, status.st_ino, status.st_size, status.st_ctime_ns)
    return None


def _text(text: str) -> str:
    """File names need not be valid UTF-8, as messages must."""
    return text.encode(errors="replace").decode()
