"""All that front ends and the supervisor know of an engine."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple, Protocol

from vgfserve.protocol.counts import COMPILE_SECONDS, Histogram
from vgfserve.protocol.models import Description, ModelId
from vgfserve.protocol.requests import Request, Result
from vgfserve.protocol.tensors import Shapes
from vgfserve.signatures import Shape

# A call or a request is given up once this many engines have ended while they worked on its model,
# with no other to blame.
MAX_LOSSES = 3


class Device(NamedTuple):
    name: str
    kind: str
    driver: str
    api_version: str
    memory_bytes: int
    cooperative_matrix: bool
    backend: str
    precision: str = ""  # the level that graphs are compiled at; empty if the driver decides
    uuid: str = ""


class StagedFiles(NamedTuple):
    """An upload that is not in the store yet."""

    manifest: bytes
    paths: Mapping[str, Path]  # by each file's digest


class Warmup(NamedTuple):
    """How ready a model must be before it takes traffic. Each method is checked, and built for one row."""

    rehearse: bool = False  # also run it once, so that no request waits for the driver
    replaces: str = ""  # the digest of the version before, whose input shapes a dynamic model is built for
    batch_size: int = 1  # the rows that it must take at once, if it ever will


class KernelTime(NamedTuple):
    name: str
    path: str
    gpu_seconds: float
    detail: str
    grid: tuple[int, ...]


class Profile(NamedTuple):
    """Of one batch."""

    kernels: tuple[KernelTime, ...]
    gpu_seconds: float
    batch_size: int


class SequenceEnd(StrEnum):
    """Why a sequence ended. The values label a metric."""

    CLOSED = "closed"  # by `close_sequence`
    EXPIRED = "expired"  # it had no request for `max_sequence_idle_seconds`
    CANCELLED = "cancelled"  # one of its requests was cancelled, so nobody knows whether it ran
    FAILED = "failed"  # one of its requests failed after it had started


@dataclass(frozen=True)
class EngineStatus:
    """A copy, which does not change afterwards. The defaults are those of no engine."""

    open_models: frozenset[str] = frozenset()  # digests, of those with nothing on the device too
    resident_models: frozenset[str] = frozenset()  # those of them that have something there
    queue_depth: int = 0
    cache_models: int = 0
    cache_bytes: int = 0
    cache_limit_bytes: int = 0
    cache_hits: int = 0
    cache_misses: int = 0
    cache_evictions: int = 0
    compile_seconds: Histogram = field(default_factory=lambda: Histogram(COMPILE_SECONDS))
    memory_used: int = 0
    # Those of `open_sequence`. Each ends once, so those open and those ended add up to those started.
    sequences_open: int = 0
    sequences_started: int = 0
    sequences_ended: Counter[SequenceEnd] = field(default_factory=Counter)
    # By digest. A request that waits for the one before it in its sequence is in no model's queue yet.
    model_queue_depths: Counter[str] = field(default_factory=Counter)
    model_bytes: Counter[str] = field(default_factory=Counter)

    def __add__(self, other: "EngineStatus") -> "EngineStatus":
        """Of two engines together."""
        sums = {
            name: ours | theirs if isinstance(ours, frozenset) else ours + theirs
            for (name, ours), theirs in zip(vars(self).items(), vars(other).values(), strict=True)
        }
        return EngineStatus(**sums)


class Observer(Protocol):
    """What the supervisor hears from an engine."""

    def batch_ran(self, model: ModelId, rows: int, seconds: float) -> None: ...

    def device_lost(self, reason: str, hung: str) -> None:
        """`hung` is the digest of a model that was seen to hang it. This ends the engine's process."""


class Verdict(NamedTuple):
    """What the supervisor makes of an engine's end."""

    reason: str
    active: frozenset[str]  # the digests of the models that it was working on
    culprit: str  # the one that is shown to be the cause, if any
    is_fault: bool  # or else it was killed from outside


class Engine(Protocol):
    """Runs models on one device. Call it on the event loop.

    Models go by digest. Errors are `ServiceError`s. The plain methods neither answer nor raise, since they
    are one-way messages.
    """

    @property
    def device(self) -> Device: ...

    def deliver_to(self, receive: Callable[[Result], None]) -> None:
        """Where results go. It may be called before `submit` has returned."""

    async def describe(self, digest: str) -> Description:
        """Reads a stored model, and keeps nothing of it."""

    async def load(
        self, digest: str, staged: StagedFiles | None = None, warmup: Warmup | None = None
    ) -> Description:
        """Opens a model, so that it runs even if its files are then removed.

        Without a `warmup`, it is built at its first request.
        """

    def expect_traffic(self, digest: str) -> None:
        """Builds larger batch sizes in the background, which otherwise starts once a model is busy."""

    def unload(self, digest: str) -> None:
        """Frees a model once its requests and sequences have finished. A later request loads it anew."""

    def isolate(self, digests: frozenset[str]) -> None:
        """From now on each of these runs alone on the device, so that a fault shows its cause."""

    async def output_shapes(self, digest: str, method: str, shapes: Shapes) -> Mapping[str, Shape]:
        """The shape of one row of each output, for these input shapes. It builds nothing."""

    async def profile(self, digest: str, method: str, batch_size: int, shapes: Shapes) -> Profile:
        """Times each kernel of a method, between other batches."""

    def submit(self, request: Request) -> None:
        """One result follows, even if the request is cancelled."""

    def cancel(self, ticket: int) -> None:
        """Rows that have not yet been sent to the device never will be. The result is an error."""

    async def open_sequence(self, sequence: int, digest: str) -> None:
        """Starts a copy of the model's state, from its initial values. The caller chooses the number.

        Raises LimitError if `max_sequences` are open or the state finds no room, and otherwise what `load`
        does. Follow it with `close_sequence`, even if it raises or is cancelled. A model with no state has
        sequences too.

        A sequence keeps its model loaded, even past `unload`. Its requests have one row each, may use any
        method, and run one at a time, in order. One that fails before it has started (its deadline passed,
        say, or its method could not be built) leaves the state as it was. `SequenceEnd` lists what ends a
        sequence. Idle time counts from its opening or its last result, and never while it has a request.

        An ended sequence gives up its state, its model and its place in the limit. The request that ended it
        gets its own error. Those that wait or come later get a SequenceEndedError that says why it ended.
        """

    def open_feedback(self, sequence: int, digest: str, feedback: Mapping[str, str]) -> None:
        """Starts a sequence whose state is outputs: `feedback` maps inputs to those of the request before.

        Its requests use RUN, one at a time and in order. It keeps the model loaded until it is closed, and
        nothing else ends it. It counts neither against `max_sequences` nor in the status.
        """

    def is_sequence_open(self, sequence: int) -> bool:
        """Whether one of `open_sequence` is open or opening, and has not ended."""

    def close_sequence(self, sequence: int) -> None:
        """Ends a sequence of either kind, if it is open, and forgets it. Cancel its requests first.

        A request for a number that the engine does not know gets a NotFoundError.
        """

    async def status(self) -> EngineStatus: ...

    def drain(self) -> None:
        """Stops the builds that no request waits for."""
