"""The sum of every process's counts, by version and by the `model` label."""

from collections.abc import Mapping

from vgfserve.protocol.counts import Usage
from vgfserve.protocol.models import ModelId

# A name cannot hold a colon, so none can be mistaken for these.
UNNAMED, UNKNOWN, OTHER = ":unnamed", ":unknown", ":other"
MAX_LABELS = 100
_MAX_USAGES = 4096


class Statistics:
    """Only a request takes up a label or a usage for good, so looking at models costs neither.

    A usage is replaced and never changed, so another thread may read one.
    """

    def __init__(self) -> None:
        self._series = dict.fromkeys((UNNAMED, UNKNOWN, OTHER), Usage())
        self._announced: dict[str, Usage] = {}
        self._usages: dict[ModelId, Usage] = {}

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

    def usage(self, model: ModelId) -> Usage:
        return self._usages.get(model) or Usage()

    def series(self) -> dict[str, Usage]:
        return self._series | self._announced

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
