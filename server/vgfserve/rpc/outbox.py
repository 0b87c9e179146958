"""Writes a call's messages so that gRPC frees them even when the client has gone.

grpc.aio (as of 1.86) frees a write's native buffers in the lines after it awaits the write's completion. A
failure or a cancellation skips those lines, so a client could leak 270 bytes with each stream that it leaves.
"""

import asyncio
from contextlib import suppress
from typing import Any

from vgfserve.rpc.status import Call


def write(context: Call, message: bytes) -> "asyncio.Future[None]":
    """Like `context.write`, but gRPC's coroutine always runs to its end, whatever befalls the caller."""
    coroutine: Any = context.write(message)
    completion: asyncio.Future[None] = coroutine.send(None)
    # Not asyncio.shield: on Python 3.14 it logs an error for each abandoned write that fails.
    written = completion.get_loop().create_future()

    def finish(completion: "asyncio.Future[None]") -> None:
        with suppress(StopIteration):
            coroutine.throw(StopIteration())  # its `await` returns, even if the write failed
        error = completion.exception()
        if written.cancelled():
            return
        if error:
            written.set_exception(error)
        else:
            written.set_result(None)

    completion.add_done_callback(finish)
    return written
