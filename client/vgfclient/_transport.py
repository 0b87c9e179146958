"""The few operations in which the blocking and the asyncio client differ.

All other logic is written once, as coroutines over a `Transport`. The blocking transport's coroutines
never suspend, so that client runs them with no event loop. Deadlines are in `time.monotonic()` seconds.
"""

from collections.abc import AsyncIterator, Callable, Coroutine
from typing import Any, Protocol, TypeVar

_T = TypeVar("_T")


class Duplex(Protocol):
    """One RunWorkload call."""

    def write(self, message: bytes | None) -> None:
        """Queue a message, without waiting. None says that no more follow."""

    async def read(self, deadline: float | None) -> bytes:
        """The next message. After a VgfError, the call is over."""

    def close(self) -> None:
        """Does nothing in a forked child, since the call is the parent's."""


class Queue(Protocol):
    def put_nowait(self, item: Any, /) -> None: ...

    async def get(self) -> Any: ...


class Transport(Protocol):
    def check(self) -> None:
        """Raises VgfError unless the caller is where the client can work."""

    def check_closing(self) -> None:
        """As `check`, but closing is refused only while another thread's event loop runs the client."""

    def before_fork(self) -> bool:
        """Get ready for a fork. Returns whether idle streams have to be closed."""

    def after_fork_in_child(self) -> None: ...

    async def call(self, method: str, request: Any, timeout: float | None) -> Any:
        """Make a call that has one response. Raises VgfError."""

    def duplex(self) -> Duplex: ...

    def queue(self) -> Queue: ...

    def iterate(self, iterable: Any) -> AsyncIterator[Any]: ...

    def spawn(self, coroutine: Coroutine[Any, Any, None]) -> Callable[[], object]:
        """Run `coroutine` concurrently; the result interrupts it, where that is possible."""

    async def offload(self, function: Callable[[], _T]) -> _T:
        """Call a function that blocks."""

    async def sleep(self, seconds: float) -> None: ...
