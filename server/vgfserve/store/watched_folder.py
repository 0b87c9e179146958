"""Finds the files in `--models`: `name.vgf`, `name/model.vgf`, and Triton's `name/1/model.vgf`."""

import logging
import os
from collections.abc import Iterator
from pathlib import Path
from stat import S_ISREG
from typing import NamedTuple, TypeAlias

from vgfserve.store.files import Stamp
from vgfserve.store.references import VERSION

log = logging.getLogger(__name__)

_SUFFIXES = (".vgf", ".pte")
_MAX_DEPTH = 3
_UNREACHABLE = Stamp(0, 0, 0)

Version: TypeAlias = tuple[str, int]
_Parts: TypeAlias = tuple[str, ...]


class FoundFile(NamedTuple):
    path: str
    stamp: Stamp


class WatchedFolder:
    def __init__(self, root: Path) -> None:
        self.root = root
        self._misplaced: set[str] = set()
        self._found: dict[Version, list[FoundFile]] = {}

    def scan(self) -> dict[Version, list[FoundFile]]:
        """The files that claim each name and version. Each misplaced one is logged once."""
        found: dict[Version, list[FoundFile]] = {}
        misplaced = set()
        unread: list[str] = []
        for parts, entry in _model_files(str(self.root), (), unread):
            if not (version := _version_of(parts)):
                misplaced.add(entry.path)
            elif file := _examine(entry):
                found.setdefault(version, []).append(file)
        if unread:  # a fault of the disk or the network must not unload what was there
            prefixes = tuple(folder + os.sep for folder in unread)
            found |= {key: files for key, files in self._found.items() if files[0].path.startswith(prefixes)}
        for path in sorted(misplaced - self._misplaced):
            log.warning(
                "skipping a file in the model folder",
                extra={"file": path, "expected": "NAME/model.vgf or NAME/VERSION/model.vgf, from 1 up"},
            )
        self._misplaced, self._found = misplaced, found
        return found


def _model_files(folder: str, above: _Parts, unread: list[str]) -> Iterator[tuple[_Parts, os.DirEntry[str]]]:
    """By their names alone. Subfolders that fail to be listed are added to `unread`.

    It uses scandir, since making Paths would take most of a large folder's scan.
    """
    with os.scandir(folder) as listing:
        # Hidden entries are editors' and copy tools' unfinished files, and Kubernetes' own.
        entries = sorted((each for each in listing if not each.name.startswith(".")), key=lambda e: e.name)
    for entry in entries:
        parts = (*above, entry.name)
        if entry.name.lower().endswith(_SUFFIXES):
            yield parts, entry
        try:
            if len(parts) < _MAX_DEPTH and entry.is_dir():
                yield from _model_files(entry.path, parts, unread)
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            pass  # it went away, or is not ours to read, like lost+found
        except OSError:
            unread.append(entry.path)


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
    """A file that cannot be reached, such as a link to nothing, is listed too, to be reported as broken."""
    try:
        status = entry.stat()
    except OSError as error:
        is_gone = isinstance(error, FileNotFoundError) and not os.path.lexists(entry.path)
        return None if is_gone else FoundFile(entry.path, _UNREACHABLE)
    return FoundFile(entry.path, Stamp.of(status)) if S_ISREG(status.st_mode) else None
