"""Writes a call's messages so that gRPC frees them even when the client has gone.

grpc.aio (as of 1.86) frees a write's native buffers in the lines after it awaits the write's completion. A
failure or a cancellation skips those lines, so a client could leak 270 bytes with each stream that it leaves.
"""

import asyncio
import types
from collections.abc import Generator
from contextlib import suppress
from typing import Any

from vgfserve.rpc.status import Call


class _Uninterrupted:
    """A future as a task sees it. Cancelling the task then takes effect once the future is done."""

    _asyncio_future_blocking = True

    def __init__(self, future: "asyncio.Future[None]") -> None:
        self.get_loop = future.get_loop
        self.add_done_callback = future.add_done_callback

    def cancel(self, msg: object = None) -> bool:
        return False


@types.coroutine
def write(context: Call, message: bytes) -> Generator[Any, None, None]:
    """Like `context.write`, but a cancellation waits for the write. That ends when its call does."""
    steps: Any = context.write(message)
    while (completion := _advance(steps)) is not None:
        try:
            yield _Uninterrupted(completion)
        except (Exception, asyncio.CancelledError):
            with suppress(StopIteration):
                steps.throw(StopIteration())  # gRPC's `await` returns, as if all had gone well
            raise


def _advance(steps: Any) -> Any:
    try:
        return steps.send(None)
    except StopIteration:
        return None
