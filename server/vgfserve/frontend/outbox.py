"""Writes a call's messages so that gRPC frees them even when the client has gone.

grpc.aio frees a write's native buffers in the lines after it awaits the write's completion. A failure or a
cancellation skips those lines, so a client could leak 270 bytes with each stream that it leaves. No public
call reaches them after a failure. So on the releases of grpcio whose inner workings are known, its coroutine
is driven by hand; on any other only public calls are used, and a failed write leaks.
"""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

import grpc

from vgfserve.frontend.status import Call

# Those on which tests/frontend/test_outbox.py has passed.
KNOWN_RELEASES = {"1.81", "1.82", "1.83", "1.84", "1.85", "1.86"}


def write_with_public_calls(context: Call, message: bytes) -> "asyncio.Future[None]":
    """The write has a task of its own, so at least the caller's cancellation does not cut it short."""
    return _shielded(asyncio.ensure_future(context.write(message)))


def write_by_hand(context: Call, message: bytes) -> "asyncio.Future[None]":
    """gRPC's coroutine runs to its end, whatever befalls the write or the caller."""
    coroutine: Any = context.write(message)
    return _shielded(coroutine.send(None), coroutine)


def writer_for(release: str) -> Callable[[Call, bytes], Awaitable[None]]:
    return write_by_hand if ".".join(release.split(".")[:2]) in KNOWN_RELEASES else write_with_public_calls


write = writer_for(grpc.__version__)


def _shielded(completion: "asyncio.Future[None]", suspended: Any = None) -> "asyncio.Future[None]":
    """Not asyncio.shield: on Python 3.14 it logs an error for each abandoned write that fails."""
    written = completion.get_loop().create_future()

    def finish(completion: "asyncio.Future[None]") -> None:
        if suspended:
            try:  # noqa: SIM105 (this runs for every message, and `suppress` takes longer than the rest)
                suspended.throw(StopIteration())  # its `await` returns, even if the write failed
            except StopIteration:
                pass
        error = asyncio.CancelledError() if completion.cancelled() else completion.exception()
        if written.cancelled():
            return
        if error:
            written.set_exception(error)
        else:
            written.set_result(None)

    completion.add_done_callback(finish)
    return written
