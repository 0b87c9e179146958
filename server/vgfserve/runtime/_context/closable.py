"""The life cycle that every public object with device state has."""

from typing import Self

from vgfserve.gpu.device import Scope
from vgfserve.runtime._errors import UsageError


class ContextManaged:
    def close(self) -> None:
        raise NotImplementedError

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Closable(ContextManaged):
    """One holder of a scope. What the scope owns lives on while other objects still need it."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._released = False

    @property
    def closed(self) -> bool:
        return self._released or self._scope.closed

    def close(self) -> None:
        """Wait for any work in flight, and free what nothing else needs. Closing again does nothing."""
        with self._scope.device.lock:
            if self._released:
                return
            self._released = True
        self._scope.release()

    def _check_open(self) -> None:
        if self._released or self._scope.closed:
            raise UsageError(f"this {type(self).__name__} is closed; create another")


def check_open(closable: Closable) -> None:
    closable._check_open()


def keep_alive(closable: Closable, holder: Scope) -> bool:
    """Keep what it owns for as long as `holder`, even once it is closed. False if it is closed already."""
    return not closable.closed and holder.hold(closable._scope)
