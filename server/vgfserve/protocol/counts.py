"""Counts of requests and batches, as plain numbers: a metrics library's locks cost too much a request.

Each process counts on its event loop, and the supervisor takes the counts over and adds them up.
"""

from bisect import bisect_left
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import TypeAlias

from vgfserve.errors import Code
from vgfserve.protocol.models import ModelId
from vgfserve.protocol.requests import Result

SECONDS = (1e-4, 2.5e-4, 5e-4, 1e-3, 2.5e-3, 5e-3, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)
BATCH_ROWS = (1, 2, 4, 8, 16, 32, 64)
COMPILE_SECONDS = (0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100, 300)


class Histogram:
    __slots__ = ("bounds", "counts", "total")

    def __init__(self, bounds: tuple[float, ...]) -> None:
        self.bounds = bounds
        self.counts = [0] * (len(bounds) + 1)
        self.total = 0.0

    def observe(self, value: float) -> None:
        self.counts[bisect_left(self.bounds, value)] += 1
        self.total += value

    def __add__(self, other: "Histogram") -> "Histogram":
        both = Histogram(self.bounds)
        both.counts = [ours + theirs for ours, theirs in zip(self.counts, other.counts, strict=True)]
        both.total = self.total + other.total
        return both

    def copy(self) -> "Histogram":
        return self + Histogram(self.bounds)


@dataclass(slots=True)
class Usage:
    """What one version of a model has done, or several together."""

    failures: Counter[Code] = field(default_factory=Counter)
    queue_seconds: Histogram = field(default_factory=lambda: Histogram(SECONDS))  # of each success
    total_seconds: Histogram = field(default_factory=lambda: Histogram(SECONDS))
    gpu_seconds: Histogram = field(default_factory=lambda: Histogram(SECONDS))  # of each batch
    batch_rows: Histogram = field(default_factory=lambda: Histogram(BATCH_ROWS))
    rows: int = 0
    failure_seconds: float = 0.0
    request_gpu_seconds: float = 0.0  # a batch counts once for each of its requests
    last_used: float = 0.0  # seconds since 1970
    batches: Counter[int] = field(default_factory=Counter)  # by rows
    batch_seconds: dict[int, float] = field(default_factory=dict)
    refusals: Counter[Code] = field(default_factory=Counter)  # calls whose token did not allow them

    @property
    def successes(self) -> int:
        return sum(self.total_seconds.counts)

    def succeeded(self, rows: int, result: Result) -> None:
        self.queue_seconds.observe(result.queue_seconds)
        self.total_seconds.observe(result.total_seconds)
        self.rows += rows
        self.request_gpu_seconds += result.gpu_seconds

    def failed(self, code: Code, seconds: float) -> None:
        self.failures[code] += 1
        self.failure_seconds += seconds

    def batch_ran(self, rows: int, seconds: float, now: float) -> None:
        self.batch_rows.observe(rows)
        self.gpu_seconds.observe(seconds)
        self.last_used = now
        self.batches[rows] += 1
        self.batch_seconds[rows] = self.batch_seconds.get(rows, 0.0) + seconds

    def __add__(self, other: "Usage") -> "Usage":
        batches = self.batches + other.batches
        return Usage(
            self.failures + other.failures,
            self.queue_seconds + other.queue_seconds,
            self.total_seconds + other.total_seconds,
            self.gpu_seconds + other.gpu_seconds,
            self.batch_rows + other.batch_rows,
            self.rows + other.rows,
            self.failure_seconds + other.failure_seconds,
            self.request_gpu_seconds + other.request_gpu_seconds,
            max(self.last_used, other.last_used),
            batches,
            {rows: self.batch_seconds.get(rows, 0) + other.batch_seconds.get(rows, 0) for rows in batches},
            self.refusals + other.refusals,
        )


# None stands for references that found no model, and for calls that were refused before any was read.
Counts: TypeAlias = defaultdict[ModelId | None, Usage]


def take(counts: Counts) -> dict[ModelId | None, Usage]:
    """All that has been counted since the last time."""
    taken = dict(counts)
    counts.clear()
    return taken
