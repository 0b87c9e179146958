"""How each of a server's processes sets itself up."""

import asyncio
import ctypes
import gc
import logging
import os
import resource
import signal
import sys
from collections.abc import Callable
from typing import Any, NoReturn

import uvloop

from vgfserve.protocol.link import Link
from vgfserve.protocol.logs import configure_logs

log = logging.getLogger(__name__)

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8  # from malloc.h
_PR_SET_PDEATHSIG = 1


def tune_process() -> None:
    """Call before a driver or gRPC starts its threads, since a thread keeps the heap that it first gets."""
    libc = ctypes.CDLL(None)
    # glibc would return each large buffer to the kernel, and page faults double the cost of a copy.
    libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
    libc.mallopt(_M_TRIM_THRESHOLD, 128 << 20)
    # gRPC reads on any of its threads. With a heap each, every one would grow to hold the largest burst.
    libc.mallopt(_M_ARENA_MAX, 1)
    # Each open model maps a file, and each client has a socket.
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    # The event loop gives up the GIL many times a request; a busy thread then keeps it this long.
    sys.setswitchinterval(0.0005)
    # Full collections then skip the many objects that importing made.
    gc.freeze()


def exit_now(status: int) -> NoReturn:
    """An ordinary exit would wait for threads that are compiling, or stuck in a hung driver."""
    logging.shutdown()
    os._exit(status)


def run_child(make_handler: Callable[..., object]) -> NoReturn:
    """The whole life of a front end or an engine, whose link to the supervisor is its one argument.

    `make_handler` gets that link, what the supervisor passed to `start`, and the shared memory that it gave.
    """

    async def serve() -> None:
        link = Link(int(sys.argv[1]))
        link.handler = _Newborn(link, make_handler)
        await link.closed

    # For a child that is stuck. If the supervisor has ended already, the link says so.
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
    tune_process()
    loop = uvloop.new_event_loop()
    asyncio.set_event_loop(loop)
    try:
        loop.run_until_complete(serve())
    except BaseException:
        log.exception("internal error")
    exit_now(1)


class _Newborn:
    def __init__(self, link: Link, make_handler: Callable[..., object]) -> None:
        self._link = link
        self._make_handler = make_handler

    def prepare(self, logs: tuple[str, str], *memories: int) -> None:
        configure_logs(*logs)
        self._memories = memories

    def start(self, *arguments: Any) -> None:
        self._link.handler = self._make_handler(self._link, *arguments, *self._memories)
