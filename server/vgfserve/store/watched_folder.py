"""Finds the files in `--models`: `name.vgf`, `name/model.vgf`, and Triton's `name/1/model.vgf`."""

import logging
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from stat import S_ISLNK, S_ISREG
from typing import NamedTuple, TypeAlias

from vgfserve.store.files import Stamp
from vgfserve.store.references import VERSION

log = logging.getLogger(__name__)

_SUFFIXES = (".vgf", ".pte")
_MAX_DEPTH = 3

Version: TypeAlias = tuple[str, int]
_Parts: TypeAlias = tuple[str, ...]


class FoundFile(NamedTuple):
    path: str
    stamp: Stamp


class WatchedFolder:
    def __init__(self, root: Path) -> None:
        self.root = root
        self._misplaced: set[str] = set()

    def scan(self) -> dict[Version, list[FoundFile]]:
        """The files that claim each name and version. Each misplaced one is logged once."""
        found: dict[Version, list[FoundFile]] = {}
        misplaced = set()
        for parts, entry in _model_files(str(self.root), ()):
            if not (version := _version_of(parts)):
                misplaced.add(entry.path)
            elif file := _examine(entry):
                found.setdefault(version, []).append(file)
        for path in sorted(misplaced - self._misplaced):
            log.warning(
                "skipping a file in the model folder",
                extra={"file": path, "expected": "NAME/model.vgf or NAME/VERSION/model.vgf, from 1 up"},
            )
        self._misplaced = misplaced
        return found


def _model_files(folder: str, above: _Parts) -> Iterator[tuple[_Parts, os.DirEntry[str]]]:
    """By their names alone. With scandir, since making Paths would take most of a large folder's scan."""
    with os.scandir(folder) as listing:
        # Hidden entries are editors' and copy tools' unfinished files, and Kubernetes' own.
        entries = sorted((each for each in listing if not each.name.startswith(".")), key=lambda e: e.name)
    for entry in entries:
        parts = (*above, entry.name)
        if entry.name.lower().endswith(_SUFFIXES):
            yield parts, entry
        with suppress(OSError):  # it went away, or is not ours to read, like lost+found
            if len(parts) < _MAX_DEPTH and entry.is_dir():
                yield from _model_files(entry.path, parts)


def _version_of(parts: _Parts) -> Version | None:
    match (*parts[:-1], parts[-1].rpartition(".")[0]):
        case [name]:
            return name, 1
        case [name, stem] if stem.lower() == "model":
            return name, 1
        case [name, number, stem] if stem.lower() == "model" and VERSION.fullmatch(number):
            return name, int(number)
    return None


def _examine(entry: os.DirEntry[str]) -> FoundFile | None:
    with suppress(FileNotFoundError):
        try:
            status = entry.stat()
        except OSError:
            status = entry.stat(
                follow_symlinks=False
            )  # a link to nothing is listed, to be reported as broken
        if S_ISREG(status.st_mode) or S_ISLNK(status.st_mode):
            return FoundFile(entry.path, Stamp.of(status))
    return None
