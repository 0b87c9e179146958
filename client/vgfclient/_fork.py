"""Makes `os.fork` safe for the clients, as far as gRPC allows.

gRPC's core survives a fork, but a thread that waits in it leaves it pointers to a stack that the child
reuses. So such threads are held outside while the process forks. The child opens channels of its own, and
never touches or frees the parent's: that would wait for threads that it does not have.
"""

import ctypes
import gc
import os
import threading
import weakref
from collections.abc import Callable
from functools import cache
from typing import Any, Protocol, TypeVar

import grpc

from ._errors import VgfError

_T = TypeVar("_T")

_SETTING = os.environ.get("GRPC_ENABLE_FORK_SUPPORT", "").lower()
_GRPC_HOLDS_ITS_THREADS = _SETTING in ("1", "true", "yes")
_GRPC_IGNORES_FORKS = _SETTING in ("0", "false", "no")
_PATIENCE_SECONDS = 1.0


class Participant(Protocol):
    def before_fork(self) -> None: ...

    def after_fork_in_child(self) -> None: ...


lock = threading.RLock()  # held while a channel opens or closes, and while the process forks
_participants: weakref.WeakSet[Participant] = weakref.WeakSet()
_grpc_objects: weakref.WeakSet[Any] = weakref.WeakSet()
_asyncio_pollers: weakref.WeakSet[threading.Thread] = weakref.WeakSet()
_open_asyncio_channels: weakref.WeakSet[Any] = weakref.WeakSet()


class _Fork:
    """What one fork hands to its child."""

    def __init__(self) -> None:
        self.is_over = threading.Event()
        # Strong references, since the child drops other threads' data before its hook runs.
        self.grpc_objects: list[Any] = []
        self.has_asyncio = False


_current = _Fork()
_inherited: list[_Fork] = []


def register(participant: Participant) -> None:
    with lock:
        _participants.add(participant)


def track(grpc_object: _T) -> _T:
    """Keep a child from ever freeing this channel, call or task."""
    with lock:
        _grpc_objects.add(grpc_object)
    return grpc_object


def open_channel(make: Callable[[], _T]) -> _T:
    """The caller holds `lock`."""
    if not _GRPC_IGNORES_FORKS:
        _keep_grpc_running()
    elif any(fork.grpc_objects for fork in _inherited):
        raise _refusal(
            f"gRPC was in use when this process was forked, and GRPC_ENABLE_FORK_SUPPORT is {_SETTING}; "
            "unset that, fork before the first call"
        )
    return track(make())


def open_asyncio_channel(make: Callable[[], _T]) -> _T:
    """The caller holds `lock`. grpc.aio starts one thread for all its channels, and a child cannot."""
    if any(fork.has_asyncio for fork in _inherited):
        raise _refusal(
            "an AsyncClient was open when this process was forked, and grpc.aio does not survive a fork; "
            "use Client here, close every AsyncClient before the fork"
        )
    threads = set(threading.enumerate())
    channel = open_channel(make)
    _asyncio_pollers.update(thread for thread in set(threading.enumerate()) - threads if thread.daemon)
    _open_asyncio_channels.add(channel)
    return channel


def hold_poller(channel: Any) -> None:
    """Keep the thread that serves this channel's calls busy in a callback until the fork is over."""
    if _GRPC_HOLDS_ITS_THREADS:
        return
    is_held, is_over = threading.Event(), _current.is_over

    def hold() -> None:
        is_held.set()
        is_over.wait()

    # Any call would do that lasts until it is cancelled.
    call = track(channel.unary_stream("/grpc.health.v1.Health/Watch")(b"", wait_for_ready=True))
    if call.add_callback(hold):
        call.cancel()
        is_held.wait(_PATIENCE_SECONDS)


def check_process(owner: int | None, kind: str) -> None:
    """`owner` is the id of the process in which a stream or a sequence was opened, if it has been."""
    if owner is not None and owner != os.getpid():
        message = f"this {kind} was opened before a fork, and belongs to the parent; open another here"
        raise VgfError(grpc.StatusCode.FAILED_PRECONDITION, message)


def _refusal(message: str) -> VgfError:
    return VgfError(grpc.StatusCode.FAILED_PRECONDITION, f'{message}, or use the "spawn" start method')


@cache
def _keep_grpc_running() -> grpc.Channel:
    """gRPC stops in the background after its last channel, and a child that is forked meanwhile hangs.

    This channel has no calls, so it never connects.
    """
    return track(grpc.insecure_channel("localhost"))


def _is_asyncio_running() -> bool:
    return bool(_open_asyncio_channels) or any(thread.is_alive() for thread in _asyncio_pollers)


def _before() -> None:
    global _current
    lock.acquire()
    _current = _Fork()
    if _is_asyncio_running() and not _open_asyncio_channels:
        gc.collect()  # ended calls in reference cycles keep grpc.aio's thread running
    _current.has_asyncio = _is_asyncio_running()
    for participant in list(_participants):
        participant.before_fork()
    _current.grpc_objects = list(_grpc_objects)


def _after_in_parent() -> None:
    _current.grpc_objects = []
    _current.is_over.set()
    lock.release()


def _after_in_child() -> None:
    global lock
    lock = threading.RLock()
    _inherited.append(_current)
    if _current.grpc_objects:  # a reference that even the interpreter's exit does not drop
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(_current.grpc_objects))
    for participant in list(_participants):
        participant.after_fork_in_child()


if hasattr(os, "register_at_fork"):  # Windows has no fork
    os.register_at_fork(before=_before, after_in_parent=_after_in_parent, after_in_child=_after_in_child)
