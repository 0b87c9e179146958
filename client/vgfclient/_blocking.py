"""The transport of the blocking client: gRPC's threaded API."""

import os
import queue
import threading
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable
from typing import Any, TypeVar

import grpc

from . import _errors, _fork
from ._channel import Connection

_T = TypeVar("_T")


def complete(coroutine: Coroutine[Any, Any, _T]) -> _T:
    """The result of a coroutine that awaits only this transport."""
    try:
        coroutine.send(None)
    except StopIteration as done:
        result: _T = done.value
        return result
    raise RuntimeError("a blocking operation suspended")


class _Watchdog:
    """Ends reads that outlast their deadline, since gRPC has deadlines only for whole calls.

    Its thread lives only while there are deadlines, and is woken only by one earlier than it waits for.
    """

    def __init__(self) -> None:
        self._lock = threading.RLock()  # entered directly, which is faster than through the condition
        self._changed = threading.Condition(self._lock)
        self._deadlines: dict[_Duplex, float] = {}
        self._next_check: float | None = None

    def watch(self, duplex: "_Duplex", deadline: float) -> None:
        with self._lock:
            self._deadlines[duplex] = deadline
            if self._next_check is None:
                self._next_check = deadline
                threading.Thread(target=self._patrol, name="vgfclient-deadlines", daemon=True).start()
            elif deadline < self._next_check:
                self._changed.notify()

    def release(self, duplex: "_Duplex") -> bool:
        """Whether the read ended in time."""
        with self._lock:
            return self._deadlines.pop(duplex, None) is not None

    def _patrol(self) -> None:
        with self._lock:
            while self._deadlines:
                duplex = min(self._deadlines, key=self._deadlines.__getitem__)
                now = time.monotonic()
                if self._deadlines[duplex] <= now:
                    del self._deadlines[duplex]
                    duplex.close()
                else:
                    self._next_check = min(self._deadlines[duplex], now + 1)
                    self._changed.wait(self._next_check - now)
            self._next_check = None


class _Duplex:
    def __init__(self, connection: Connection, watchdog: _Watchdog) -> None:
        self._outgoing: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._call = connection.run_workload(iter(self._outgoing.get, None))
        self._watchdog = watchdog
        self._process = os.getpid()

    def write(self, message: bytes | None) -> None:
        self._outgoing.put(message)

    async def read(self, deadline: float | None) -> bytes:
        if deadline is None:
            return self._next()
        self._watchdog.watch(self, deadline)
        try:
            return self._next()
        finally:
            if not self._watchdog.release(self):
                raise _errors.expired() from None

    def _next(self) -> bytes:
        try:
            message: bytes = next(self._call)
        except StopIteration:
            raise _errors.stream_ended() from None
        except grpc.RpcError as error:
            raise _errors.from_rpc(error) from None
        return message

    def close(self) -> None:
        if self._process == os.getpid():
            self._call.cancel()
            self._outgoing.put(None)  # ends gRPC's sending thread


class _Queue:
    def __init__(self) -> None:
        self._items: queue.SimpleQueue[Any] = queue.SimpleQueue()

    def put_nowait(self, item: Any) -> None:
        self._items.put(item)

    async def get(self) -> Any:
        return self._items.get()


class BlockingTransport:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._watchdog = _Watchdog()

    def check(self) -> None:
        pass

    def check_closing(self) -> None:
        pass

    def before_fork(self) -> bool:
        if self._connection.channel is not None:
            _fork.hold_poller(self._connection.channel)
        return False

    def after_fork_in_child(self) -> None:
        self._connection.channel = None
        self._watchdog = _Watchdog()

    def close(self) -> None:
        with _fork.lock:
            if channel := self._connection.release():
                channel.close()

    async def call(self, method: str, request: Any, timeout: float | None) -> Any:
        call = self._connection.call(method, request, timeout)
        try:
            return call.result()
        except grpc.RpcError as error:
            raise _errors.from_rpc(error) from None
        finally:
            call.cancel()  # in case the wait was interrupted

    def duplex(self) -> _Duplex:
        return _Duplex(self._connection, self._watchdog)

    def queue(self) -> _Queue:
        return _Queue()

    async def iterate(self, iterable: Iterable[_T]) -> AsyncIterator[_T]:
        for item in iterable:
            yield item

    def spawn(self, coroutine: Coroutine[Any, Any, None]) -> Callable[[], object]:
        threading.Thread(target=complete, args=(coroutine,), name="vgfclient-inputs", daemon=True).start()
        return lambda: None

    async def offload(self, function: Callable[[], _T]) -> _T:
        return function()

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)
