"""The sum of every process's counts, by version and by the `model` label."""

from collections.abc import Iterable, Mapping

from vgfserve.protocol.counts import Usage
from vgfserve.protocol.models import ModelId
from vgfserve.store.watched_folder import Version

# A name cannot hold a colon, so none can be mistaken for these.
UNNAMED, UNKNOWN, OTHER = ":unnamed", ":unknown", ":other"
OTHER_VERSIONS = OTHER, 0
MAX_LABELS = 100
MAX_VERSIONS = 200
_MAX_USAGES = 4096


class Statistics:
    """Only a request takes up a label or a usage for good, so looking at models costs neither.

    A usage is replaced and never changed, so another thread may read one.
    """

    def __init__(self) -> None:
        self._series = dict.fromkeys((UNNAMED, UNKNOWN, OTHER), Usage())
        self._announced: dict[str, Usage] = {}
        self._versions: dict[Version, Usage] = {OTHER_VERSIONS: Usage()}
        self._usages: dict[ModelId, Usage] = {}

    @property
    def names(self) -> set[str]:
        """Those that have a label."""
        return self.series().keys() - {UNNAMED, UNKNOWN, OTHER}

    def announce(self, name: str) -> None:
        """Shows zeros for a name while there is room, so that a rate covers its first requests."""
        if name and name not in self._series and len(self._series) + len(self._announced) < MAX_LABELS:
            self._announced[name] = Usage()

    def add(self, counts: Mapping[ModelId | None, Usage]) -> None:
        usages = self._usages
        for model, usage in counts.items():
            self._series[self._label_of(model)] += usage
            if model:
                if model not in usages and len(usages) >= _MAX_USAGES:
                    del usages[min(usages, key=lambda other: usages[other].last_used)]
                usages[model] = self.usage(model) + usage
                if model.name:
                    self._versions[self._version_of(model)] += usage

    def usage(self, model: ModelId) -> Usage:
        return self._usages.get(model) or Usage()

    def series(self) -> dict[str, Usage]:
        return self._series | self._announced

    def version_series(self) -> dict[Version, Usage]:
        """Unlike a usage, each goes on counting when a folder's file is overwritten, and is never evicted."""
        return dict(self._versions)

    def drop_version_series(self, deleted: Iterable[Version]) -> None:
        for version in deleted:
            del self._versions[version]

    def _version_of(self, model: ModelId) -> Version:
        version = model.name, model.version
        if len(self._versions) < MAX_VERSIONS:
            self._versions.setdefault(version, Usage())
        return version if version in self._versions else OTHER_VERSIONS

    def _label_of(self, model: ModelId | None) -> str:
        label = (model.name or UNNAMED) if model else UNKNOWN
        if label not in self._series:
            if len(self._series) >= MAX_LABELS:
                return OTHER
            self._series[label] = Usage()
            self._announced.pop(label, None)
            if len(self._series) + len(self._announced) > MAX_LABELS:
                self._announced.popitem()
        return label
