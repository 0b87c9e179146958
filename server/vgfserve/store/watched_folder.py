"""The layout of `--models`, be it a folder or a bucket: `name.vgf`, `name/model.vgf`, `name/1/model.vgf`."""

import logging
from collections.abc import AsyncGenerator, Hashable, Sequence
from typing import NamedTuple, Protocol, TypeAlias

from vgfserve.store.references import VERSION

log = logging.getLogger(__name__)

CONFIG, LABELS = "config.pbtxt", "labels.txt"
EMPTY_MARK = "EMPTY"  # a file that says that there are meant to be no models
MAX_DEPTH = 3
CHUNK_BYTES = 8 << 20
NO_MODEL_FILE = "its folder has no VERSION/model.vgf or VERSION/model.pte; export the model as one of those"
CHANGED = "it changed while it was being read"

_MODEL_SUFFIXES = (".vgf", ".pte")
_FOREIGN_MODELS = tuple(f"/model.{kind}" for kind in ("onnx", "plan", "pt", "pt2", "py", "graphdef", "xml"))

Version: TypeAlias = tuple[str, int]


class FoundFile(NamedTuple):
    """Differs once the file has changed."""

    path: str  # within the source
    size: int
    changed_ns: int
    tag: str  # an inode, or an ETag


class Survey(NamedTuple):
    files: list[FoundFile]  # those that `is_watched`
    # Differs once another folder has come to be at the same path. None if the source cannot tell, in which
    # case a wrong path looks like an empty folder too.
    identity: Hashable | None


class Source(Protocol):
    """Its methods raise OSError, in one line."""

    location: str  # for the operator

    async def survey(self) -> Survey: ...

    def read(self, file: FoundFile) -> AsyncGenerator[bytes, None]:
        """Ends without an error only if it gave `file.size` bytes, all of one state of the file."""


class ModelFiles(NamedTuple):
    versions: dict[int, list[FoundFile]]  # the files that claim each
    others: dict[str, FoundFile]  # by their paths within the model's folder


class Layout:
    """Sorts a source's files by model. Each misplaced one is logged once."""

    def __init__(self, location: str) -> None:
        self.hollow: set[str] = set()  # names that are meant as models, in a format that is not ours
        self._location = location
        self._misplaced: dict[str, str] = {}

    def arrange(self, files: Sequence[FoundFile]) -> dict[str, ModelFiles]:
        models: dict[str, ModelFiles] = {}
        others, misplaced = [], {}
        for file in files:
            parts = file.path.split("/")
            if not file.path.lower().endswith(_MODEL_SUFFIXES):
                others.append(file)
            elif version := _version_of(parts):
                name, number = version
                models.setdefault(name, ModelFiles({}, {})).versions.setdefault(number, []).append(file)
            else:
                misplaced[file.path] = "NAME/model.vgf or NAME/VERSION/model.vgf, from 1 up"
            if (parts[-1].lower(), len(parts)) in ((CONFIG, 1), (CONFIG, 3), (LABELS, 1)):
                misplaced[file.path] = f"NAME/{parts[-1].lower()}"
        hollow = set()
        for file in others:
            name, _, within = file.path.partition("/")
            if within and name in models:
                models[name].others[within] = file
            elif within.lower() == CONFIG or _is_foreign_model(file.path):
                hollow.add(name)
        for name in sorted(hollow - self.hollow):
            fields = {"file": f"{self._location}/{name}", "error": NO_MODEL_FILE}
            log.error("cannot serve a file in the model folder", extra=fields)
        for path in sorted(misplaced.keys() - self._misplaced):
            fields = {"file": f"{self._location}/{path}", "expected": misplaced[path]}
            log.warning("skipping a file in the model folder", extra=fields)
        self._misplaced, self.hollow = misplaced, hollow
        return models


def is_watched(path: str) -> bool:
    """Whether it may be a model, a configuration, a label file or the mark of an empty folder."""
    # Hidden entries are editors' and copy tools' unfinished files, and Kubernetes' own.
    if "/." in f"/{path}" or (depth := path.count("/") + 1) > MAX_DEPTH:
        return False
    has_suffix = path.lower().endswith((*_MODEL_SUFFIXES, ".txt", ".pbtxt"))
    return depth == 2 or has_suffix or is_empty_mark(path) or _is_foreign_model(path)


def _is_foreign_model(path: str) -> bool:
    return path.count("/") == 2 and path.lower().endswith(_FOREIGN_MODELS)


def is_empty_mark(path: str) -> bool:
    return path.upper() == EMPTY_MARK


def is_numbered(file: FoundFile) -> bool:
    """Whether a model's file is in the folder of a version."""
    return file.path.count("/") == 2


def _version_of(parts: list[str]) -> Version | None:
    match (*parts[:-1], parts[-1].rpartition(".")[0]):
        case [name]:
            return name, 1
        case [name, stem] if stem.lower() == "model":
            return name, 1
        case [name, number, stem] if stem.lower() == "model" and VERSION.fullmatch(number):
            return name, int(number)
    return None
