"""Stopping a build from outside the thread that runs it."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from vgfserve.runtime import hosting

_Result = TypeVar("_Result")


class Interruption:
    """Of one attempt at a build, which raises `CompileInterruptedError` if it stops. Thread-safe."""

    def __init__(self) -> None:
        self.is_compiling_here = False  # and so holds, or waits for, its model's one compiler
        self._event = threading.Event()
        self._lock = threading.Lock()
        self._kill: Callable[[], None] | None = None

    @property
    def is_set(self) -> bool:
        return self._event.is_set()

    def set(self) -> None:
        with self._lock:
            self._event.set()
            if self._kill:
                self._kill()

    def check(self) -> None:
        if self.is_set:
            raise hosting.CompileInterruptedError

    @contextmanager
    def killing(self, kill: Callable[[], None]) -> Iterator[None]:
        """For work in another process. `kill` is never called after the block, when that has other work."""
        with self._lock:
            self.check()
            self._kill = kill
        try:
            yield
        finally:
            with self._lock:
                self._kill = None

    @contextmanager
    def compiling_here(self) -> Iterator[None]:
        self.is_compiling_here = True
        try:
            yield
        finally:
            self.is_compiling_here = False

    def run(self, work: Callable[[], _Result]) -> _Result:
        """Our own compiler, if `work` calls it, stops at its next check of the time."""
        self.check()
        with hosting.interruptible(self._event):
            return work()
