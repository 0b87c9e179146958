"""Calls that share state."""

from numpy.typing import ArrayLike

from vgfserve.gpu.device import Scope
from vgfserve.runtime._build.state import StatePool
from vgfserve.runtime._errors import UsageError
from vgfserve.runtime._execute.arrays import ArrayRunner, Results
from vgfserve.runtime._execute.slots import StateSlot
from vgfserve.runtime._workload.model import FORWARD


class Sequence(StateSlot):
    """State of its own on the device, which each call changes for the next. For its session's thread."""

    def __init__(self, scope: Scope, pool: StatePool | None, arrays: ArrayRunner) -> None:
        """Use `Session.sequence`."""
        super().__init__(scope, pool)
        self._arrays = arrays
        self._failure = ""

    def call(self, *arguments: ArrayLike, method: str = FORWARD, timeout: float | None = None) -> Results:
        """As `Session.call`, for one row. A call that fails after it has started ends the sequence."""
        self._check_open()
        run = self._arrays.prepare_call(arguments, method, None, timeout, self)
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
