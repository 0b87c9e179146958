"""The configuration and label files that came with a KServe load."""

import logging
from contextlib import suppress

from vgfserve.errors import InvalidRequestError
from vgfserve.protocol.control import Load
from vgfserve.protocol.models import Config, Description
from vgfserve.supervisor.configuration import Configuration, parse_json, parse_labels

log = logging.getLogger(__name__)

_DEFAULT_LABELS = "labels.txt"


class LoadConfig:
    def __init__(self, name: str, load: Load) -> None:
        self._name = name
        parsed = self._parsed = parse_json(load.config) if load.config.strip() else Configuration()
        if parsed.name not in ("", name):
            raise InvalidRequestError(f"the config is for {parsed.name[:80]!r}, not for {name!r}")
        self._labels = {}
        for file, data in load.files.items():
            if file != _DEFAULT_LABELS and file not in parsed.label_files:
                raise InvalidRequestError(
                    f"expected models, such as 'file:1/model.vgf', 'file:{_DEFAULT_LABELS}', and the files "
                    f"that the config names as label_filename; got {'file:' + file[:80]!r}"
                )
            try:
                self._labels[file if file in parsed.label_files else ""] = parse_labels(data)
            except InvalidRequestError as error:
                raise InvalidRequestError(f"{file[:80]}: {error}") from None

    def bind(self, description: Description) -> Config:
        try:
            return self._parsed.bind(description, self._labels)
        except InvalidRequestError as error:
            raise InvalidRequestError(f"the load's config does not fit the model: {error}") from None

    def bind_or_default(self, description: Description) -> Config:
        """A load checks only the versions that it brings or serves."""
        with suppress(InvalidRequestError):
            return self.bind(description)
        return Config()

    def report_unused(self) -> None:
        parsed = self._parsed
        unused = [*parsed.unsupported]
        if parsed.latest or parsed.specific:
            unused.append("version_policy")
        unused += [f"label_filename {file!r} (not sent)" for file in parsed.label_files - self._labels.keys()]
        if unused:
            fields = {"model": self._name, "settings": ", ".join(unused)[:1000]}
            log.warning("a load's config has settings that are not used", extra=fields)


def read_load_config(name: str, load: Load) -> LoadConfig | None:
    return LoadConfig(name, load) if load.config.strip() or load.files else None
