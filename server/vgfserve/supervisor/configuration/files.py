"""Follows the `config.pbtxt` and the label files of one name in `--models`."""

import asyncio
import logging
import posixpath
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TypeVar

from vgfserve.errors import InvalidRequestError, PreconditionError
from vgfserve.protocol.logs import audit
from vgfserve.protocol.models import Config, Description
from vgfserve.store.watched_folder import CONFIG, LABELS, FoundFile, Source
from vgfserve.supervisor.backoff import Failure
from vgfserve.supervisor.configuration.binding import Configuration, Labels
from vgfserve.supervisor.configuration.parsing import parse_labels, parse_text

log = logging.getLogger(__name__)

_Parsed = TypeVar("_Parsed")

_MAX_FILE_BYTES = 4 << 20


class ConfigFiles:
    """A file that cannot be read is a fault, and its last good content stays."""

    def __init__(self, name: str, source: Source, poll_seconds: float) -> None:
        self.configuration = Configuration()
        self.path = f"{name}/{CONFIG}"
        self.faults: list[str] = []
        self._name = name
        self._source = source
        self._poll_seconds = poll_seconds
        self._files: Mapping[str, FoundFile] = {}
        self._text = b""  # of the configuration
        self._labels: dict[str, Labels] = {}  # by path within the model's folder
        self._failure: Failure | None = None  # of a read that may work later

    def is_current(self, files: Mapping[str, FoundFile]) -> bool:
        return files == self._files

    def wants_retry(self, at_once: bool) -> bool:
        return self._failure is not None and (at_once or self._failure.is_due)

    async def read(self, files: Mapping[str, FoundFile]) -> None:
        started, faults, passing = time.monotonic(), [], []

        async def parsed(file: FoundFile, parse: Callable[[bytes], _Parsed], last: _Parsed) -> _Parsed:
            try:
                if file.size > _MAX_FILE_BYTES:
                    raise InvalidRequestError(f"it has {file.size} bytes; the limit is {_MAX_FILE_BYTES}")
                return await asyncio.to_thread(parse, b"".join([x async for x in self._source.read(file)]))
            except (InvalidRequestError, OSError) as error:
                faults.append(f"{file.path}: {error}")
                if isinstance(error, OSError):
                    passing.append(PreconditionError(error))
                return last

        config_file = _find(files, CONFIG)
        text, configuration = b"", Configuration()
        if config_file:
            self.path, last = config_file.path, (self._text, self.configuration)
            text, configuration = await parsed(config_file, lambda data: (data, parse_text(data)), last)
        labels = {}
        defaults = {path.lower() for path in files if posixpath.basename(path).lower() == LABELS}
        for path in sorted(configuration.label_files | defaults):
            if file := _find(files, path):
                labels[path] = await parsed(file, parse_labels, self._labels.get(path, ()))
            else:
                faults.append(f"{self.path}: the label file {path!r} is not in the model's folder")

        if (configuration, labels) != (self.configuration, self._labels):
            audit("configure", model=self._name, source=f"{self._source.location}/{self._name}")
        if text != self._text:
            self._text = text
            self._report_unsupported(configuration)
        self.configuration, self._labels, self._files, self.faults = configuration, labels, files, faults
        self._failure = (
            Failure.of(passing[0], started, self._poll_seconds, self._failure) if passing else None
        )

    def bind(self, version: int, description: Description) -> Config:
        """Only the tensors can fail to fit, with InvalidRequestError."""
        return self.configuration.bind(description, self._labels_of(version))

    def bind_loosely(self, version: int, description: Description) -> Config:
        """For a version that does not fit. It keeps the names if it can, since clients rely on them."""
        labels = self._labels_of(version)
        try:
            return self.configuration.bind(description, labels, checks_types=False)
        except InvalidRequestError:
            return replace(self.configuration, inputs=(), outputs=()).bind(description, labels)

    def _labels_of(self, version: int) -> dict[str, Labels]:
        labels = {path: each for path, each in self._labels.items() if each}
        # A labels.txt that the configuration gives to one output is not for the others.
        claimed = {posixpath.normpath(path).lower() for path in self.configuration.label_files}
        for path in (LABELS, f"{version}/{LABELS}"):
            if path in labels and path not in claimed:
                labels[""] = labels[path]
        return labels

    def _report_unsupported(self, configuration: Configuration) -> None:
        settings = configuration.unsupported
        if configuration.name not in ("", self._name):  # the folder's name counts
            settings = ("name", *settings)
        if settings:
            file = f"{self._source.location}/{self.path}"
            fields = {"model": self._name, "file": file, "settings": ", ".join(settings)}
            log.warning("ignoring settings of a model's configuration", extra=fields)


def _find(files: Mapping[str, FoundFile], path: str) -> FoundFile | None:
    """In any letter case. Only what was listed can be found, so no path leads out of the model's folder."""
    path = posixpath.normpath(path)
    return files.get(path) or next((files[each] for each in files if each.lower() == path.lower()), None)
