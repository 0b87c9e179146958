"""The incoming messages of a call that reads them in a task of its own."""

import asyncio
from typing import Any

from vgfserve.frontend.status import Call


class Inbox:
    """Stops that task without cancelling a read: grpc.aio never frees what a cancelled read holds."""

    def __init__(self, context: Call) -> None:
        self._context = context
        self._is_reading = False
        self._is_closed = False

    async def read(self) -> Any:
        self._is_reading = True
        try:
            return await self._context.read()
        finally:
            self._is_reading = False
            if self._is_closed:
                raise asyncio.CancelledError

    def close(self, reader: "asyncio.Task[None]") -> None:
        """Call as the call ends, which also ends a read that is under way."""
        self._is_closed = True
        if not self._is_reading:
            abandon(reader)


def abandon(task: "asyncio.Task[Any]") -> None:
    if not task.cancel() and not task.cancelled():
        task.exception()  # asyncio would log it as never retrieved
