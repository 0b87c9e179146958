"""The transport of the asyncio client: grpc.aio."""

import asyncio
import os
import time
from collections.abc import AsyncIterable, AsyncIterator, Callable, Coroutine, Iterable
from contextlib import suppress
from typing import Any, TypeVar

import grpc

from . import _errors, _fork
from ._channel import Connection

_T = TypeVar("_T")


async def _messages(outgoing: asyncio.Queue[bytes | None]) -> AsyncIterator[bytes]:
    while (message := await outgoing.get()) is not None:
        yield message


class _Duplex:
    def __init__(self, connection: Connection) -> None:
        self._outgoing: asyncio.Queue[bytes | None] = asyncio.Queue()
        self._call = connection.run_workload(_messages(self._outgoing))
        self._process = os.getpid()

    def write(self, message: bytes | None) -> None:
        self._outgoing.put_nowait(message)

    async def read(self, deadline: float | None) -> bytes:
        try:
            if deadline is None:  # even a timeout of None takes microseconds
                message = await self._call.read()
            else:
                async with asyncio.timeout(deadline - time.monotonic()):
                    message = await self._call.read()
        except TimeoutError:
            raise _errors.expired() from None
        except grpc.RpcError as error:
            raise _errors.from_rpc(error) from None
        if not isinstance(message, bytes):
            raise _errors.stream_ended()
        return message

    def close(self) -> None:
        if self._process == os.getpid():
            with suppress(RuntimeError):  # the loop is closed
                self._call.cancel()
                self._outgoing.put_nowait(None)  # cancelling a call that has ended leaves gRPC's sending task


def _running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


class AsyncioTransport:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._loop: asyncio.AbstractEventLoop | None = None  # the one that the channel was opened in

    def check(self) -> None:
        loop = asyncio.get_running_loop()
        if loop is self._loop:
            return
        with _fork.lock:
            if self._loop is not None:
                raise _errors.wrong_loop(self._loop.is_closed())
            self._connection.open()
            self._loop = loop

    def check_closing(self) -> None:
        if self._is_running_elsewhere():
            raise _errors.wrong_loop(is_closed=False)

    def _is_running_elsewhere(self) -> bool:
        return self._loop is not None and self._loop.is_running() and self._loop is not _running_loop()

    def before_fork(self) -> bool:
        # grpc.aio's thread cannot be held, and gRPC may crash a child that inherits one of its calls.
        return not self._is_running_elsewhere()

    def after_fork_in_child(self) -> None:
        self._connection.channel = self._loop = None

    async def close(self) -> None:
        if channel := self._connection.release():
            await channel.close()

    async def call(self, method: str, request: Any, timeout: float | None) -> Any:
        try:
            return await self._connection.call(method, request, timeout)
        except grpc.RpcError as error:
            raise _errors.from_rpc(error) from None

    def duplex(self) -> _Duplex:
        return _Duplex(self._connection)

    def queue(self) -> asyncio.Queue[Any]:
        return asyncio.Queue()

    async def iterate(self, iterable: Iterable[_T] | AsyncIterable[_T]) -> AsyncIterator[_T]:
        if isinstance(iterable, AsyncIterable):
            async for item in iterable:
                yield item
        else:
            for item in iterable:
                yield item

    def spawn(self, coroutine: Coroutine[Any, Any, None]) -> Callable[[], object]:
        return _fork.track(asyncio.create_task(coroutine)).cancel

    async def offload(self, function: Callable[[], _T]) -> _T:
        return await asyncio.to_thread(function)

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)
