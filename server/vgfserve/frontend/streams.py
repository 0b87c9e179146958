"""The streaming calls that are open: their limit, and how a drain reaches them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from vgfserve.errors import LimitError
from vgfserve.protocol.board import Tally

# In a drain, a sequence goes on until it has paused for this long: its state cannot move to another replica.
DRAIN_PAUSE_SECONDS = 1.0


class Streams:
    def __init__(self, limit: int, count: Tally, check_running: Callable[[], None]) -> None:
        self.awaited = 0  # those that a drain waits for
        self._limit = limit
        self._count = count
        self._check_running = check_running
        self._on_drain: dict[object, Callable[[], object]] = {}

    @contextmanager
    def stream(self, on_drain: Callable[[], object]) -> Iterator[None]:
        """Held while a streaming call lasts. `on_drain` tells it to answer what it has, and end."""
        self._check_running()
        if not self._count.add_within(1, self._limit):
            raise LimitError(f"the limit on open streams is {self._limit} (--max-streams)")
        token = object()
        self._on_drain[token] = on_drain
        try:
            yield
        finally:
            del self._on_drain[token]
            self._count.add(-1)

    @contextmanager
    def upload(self) -> Iterator[None]:
        """Held while an upload lasts. It counts as a stream, but a drain lets it finish."""
        with self.stream(on_drain=lambda: None), self.delaying_drain():
            yield

    @contextmanager
    def delaying_drain(self) -> Iterator[None]:
        self.awaited += 1
        try:
            yield
        finally:
            self.awaited -= 1

    def drain(self) -> None:
        for on_drain in list(self._on_drain.values()):
            on_drain()
