"""Counts of requests and batches, as plain numbers: a metrics library's locks cost too much a request.

They belong to the event loop. Another thread reads a copy.
"""

from bisect import bisect_left
from collections import Counter
from dataclasses import dataclass, field

from vgfserve.errors import Code
from vgfserve.protocol.models import ModelId
from vgfserve.protocol.requests import Result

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

    def copy(self) -> "Histogram":
        copy = Histogram(self.bounds)
        copy.counts, copy.total = list(self.counts), self.total
        return copy


@dataclass(slots=True)
class Series:
    """The metrics under one value of the `model` label."""

    failures: Counter[Code]
    queue_seconds: Histogram
    total_seconds: Histogram
    gpu_seconds: Histogram
    batch_rows: Histogram

    @classmethod
    def empty(cls) -> "Series":
        return cls(Counter(), *map(Histogram, (SECONDS, SECONDS, SECONDS, BATCH_ROWS)))

    @property
    def successes(self) -> int:
        return sum(self.total_seconds.counts)

    def copy(self) -> "Series":
        histograms = self.queue_seconds, self.total_seconds, self.gpu_seconds, self.batch_rows
        return Series(self.failures.copy(), *(histogram.copy() for histogram in histograms))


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


class Statistics:
    """Only a request takes up a label or a usage for good, so looking at models costs neither."""

    def __init__(self) -> None:
        self.busy_seconds = 0.0
        self._series = {label: Series.empty() for label in (UNNAMED, UNKNOWN, OTHER)}
        self._announced: dict[str, Series] = {}
        self._accounts: dict[ModelId, tuple[Series, Usage]] = {}

    def announce(self, name: str) -> None:
        """Shows zeros for a name while there is room, so that a rate covers its first requests."""
        if name and name not in self._series and len(self._series) + len(self._announced) < MAX_LABELS:
            self._announced[name] = Series.empty()

    def succeeded(self, model: ModelId, rows: int, result: Result) -> None:
        series, usage = self._accounts.get(model) or self._open_account(model)
        series.queue_seconds.observe(result.queue_seconds)
        series.total_seconds.observe(result.total_seconds)
        usage.successes += 1
        usage.rows += rows
        usage.success_seconds += result.total_seconds
        usage.queue_seconds += result.queue_seconds
        usage.gpu_seconds += result.gpu_seconds

    def failed(self, model: ModelId | None, code: Code, seconds: float) -> None:
        if model:
            series, usage = self._accounts.get(model) or self._open_account(model)
            usage.failures += 1
            usage.failure_seconds += seconds
        else:
            series = self._series[UNKNOWN]
        series.failures[code] += 1

    def batch_ran(self, model: ModelId, rows: int, seconds: float, now: float) -> None:
        self.busy_seconds += seconds
        series, usage = self._accounts.get(model) or self._open_account(model)
        series.batch_rows.observe(rows)
        series.gpu_seconds.observe(seconds)
        usage.executions += 1
        usage.last_used = now
        totals = usage.batches.setdefault(rows, [0, 0.0])
        totals[0] += 1
        totals[1] += seconds

    def usage(self, model: ModelId) -> Usage:
        return self._accounts[model][1] if model in self._accounts else Usage()

    def copy_of_series(self) -> dict[str, Series]:
        return {label: series.copy() for label, series in (self._series | self._announced).items()}

    def _series_of(self, model: ModelId) -> Series:
        label = model.name or UNNAMED
        if label not in self._series:
            if len(self._series) >= MAX_LABELS:
                return self._series[OTHER]
            self._series[label] = Series.empty()
            self._announced.pop(label, None)
            if len(self._series) + len(self._announced) > MAX_LABELS:
                self._announced.popitem()
        return self._series[label]

    def _open_account(self, model: ModelId) -> tuple[Series, Usage]:
        accounts = self._accounts
        if len(accounts) >= _MAX_USAGES:
            del accounts[min(accounts, key=lambda other: accounts[other][1].last_used)]
        accounts[model] = self._series_of(model), Usage()
        return accounts[model]
