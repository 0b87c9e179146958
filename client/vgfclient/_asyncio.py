"""The transport of the asyncio client: grpc.aio."""

import asyncio
import time
from collections.abc import AsyncIterable, AsyncIterator, Callable, Coroutine, Iterable
from typing import Any, TypeVar

import grpc

from . import _errors
from ._channel import Connection

_T = TypeVar("_T")


class _Duplex:
    def __init__(self, connection: Connection) -> None:
        self._outgoing: asyncio.Queue[bytes | None] = asyncio.Queue()
        self._call = connection.run_workload(self._messages())

    async def _messages(self) -> AsyncIterator[bytes]:
        while (message := await self._outgoing.get()) is not None:
            yield message

    def write(self, message: bytes | None) -> None:
        self._outgoing.put_nowait(message)

    async def read(self, deadline: float | None) -> bytes:
        try:
            async with asyncio.timeout(None if deadline is None else deadline - time.monotonic()):
                message = await self._call.read()
        except TimeoutError:
            raise _errors.expired() from None
        except grpc.RpcError as error:
            raise _errors.from_rpc(error) from None
        if not isinstance(message, bytes):
            raise _errors.stream_ended()
        return message

    def close(self) -> None:
        self._call.cancel()
        self._outgoing.put_nowait(None)  # cancelling a call that has ended leaves gRPC's sending task


class AsyncioTransport:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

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
        return asyncio.create_task(coroutine).cancel

    async def offload(self, function: Callable[[], _T]) -> _T:
        return await asyncio.to_thread(function)

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)
