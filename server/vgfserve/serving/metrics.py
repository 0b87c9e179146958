"""Counts kept by the event loop, as plain numbers: a metrics library's locks cost too much a request."""

from bisect import bisect_left
from collections import Counter
from dataclasses import dataclass, field

SECONDS = (1e-4, 2.5e-4, 5e-4, 1e-3, 2.5e-3, 5e-3, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)
BATCH_ROWS = (1, 2, 4, 8, 16, 32, 64)
COMPILE_SECONDS = (0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100, 300)

# A name cannot hold a colon, so none can be mistaken for these.
UNNAMED, UNKNOWN, OTHER = ":unnamed", ":unknown", ":other"
MAX_LABELS = 100
_MAX_USAGES = 4096


class Histogram:
    __slots__ = ("bounds", "counts", "total")

    def __init__(self, bounds: tuple[float, ...]) -> None:
        self.bounds = bounds
        self.counts = [0] * (len(bounds) + 1)
        self.total = 0.0

    def observe(self, value: float) -> None:
        self.counts[bisect_left(self.bounds, value)] += 1
        self.total += value


class Series:
    """The metrics under one value of the `model` label."""

    def __init__(self) -> None:
        self.successes = 0
        self.failures: Counter[type[BaseException]] = Counter()
        self.queue_seconds = Histogram(SECONDS)
        self.gpu_seconds = Histogram(SECONDS)
        self.total_seconds = Histogram(SECONDS)
        self.batch_rows = Histogram(BATCH_ROWS)


@dataclass(slots=True)
class Usage:
    """The totals of one version of one model."""

    successes: int = 0
    failures: int = 0
    rows: int = 0
    executions: int = 0
    success_seconds: float = 0.0
    failure_seconds: float = 0.0
    queue_seconds: float = 0.0
    gpu_seconds: float = 0.0
    last_used: float = 0.0  # seconds since 1970
    batches: dict[int, list[float]] = field(default_factory=dict)  # by rows: their count and seconds


class Metrics:
    def __init__(self) -> None:
        self.series = {label: Series() for label in (UNNAMED, UNKNOWN, OTHER)}
        self.compile_seconds = Histogram(COMPILE_SECONDS)
        self.cache_hits = 0
        self.cache_misses = 0
        self.cache_evictions = 0
        self.busy_seconds = 0.0
        self._usages: dict[object, Usage] = {}

    def series_for(self, name: str) -> Series:
        label = name or UNNAMED
        if label not in self.series and len(self.series) < MAX_LABELS:
            self.series[label] = Series()
        return self.series.get(label) or self.series[OTHER]

    def usage_for(self, key: object) -> Usage:
        usage = self._usages[key] = self._usages.pop(key, Usage())
        if len(self._usages) > _MAX_USAGES:
            del self._usages[next(iter(self._usages))]
        return usage
