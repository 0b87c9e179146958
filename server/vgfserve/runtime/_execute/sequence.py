"""Calls that share state."""

from collections.abc import Callable
from typing import Any, Protocol

from numpy.typing import ArrayLike, NDArray

from vgfserve.gpu.device import Scope
from vgfserve.runtime._build.state import StatePool
from vgfserve.runtime._errors import UsageError
from vgfserve.runtime._execute.slots import StateSlot
from vgfserve.runtime._workload.model import FORWARD

Results = tuple[NDArray[Any], ...]


class _Prepare(Protocol):
    """Checks and builds all that a call needs, and returns what then runs it."""

    def __call__(
        self, arguments: tuple[ArrayLike, ...], method: str, timeout: float | None, slot: StateSlot
    ) -> Callable[[], Results]: ...


class Sequence(StateSlot):
    """State of its own on the device, which each call changes for the next. For its session's thread."""

    def __init__(self, scope: Scope, pool: StatePool | None, prepare: _Prepare) -> None:
        """Use `Session.sequence`."""
        super().__init__(scope, pool)
        self._prepare = prepare
        self._failure = ""

    def call(self, *arguments: ArrayLike, method: str = FORWARD, timeout: float | None = None) -> Results:
        """As `Session.call`, for one row. A call that fails after it has started ends the sequence."""
        self._check_open()
        run = self._prepare(arguments, method, timeout, self)
        try:
            return run()
        except BaseException as error:
            self._failure = str(error) or type(error).__name__
            self.close()
            raise

    def _check_open(self) -> None:
        if self._failure:
            raise UsageError(f"this sequence ended when a call failed ({self._failure}); start another")
        super()._check_open()
