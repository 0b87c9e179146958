"""What staged and prepared executions have in common."""

from vgfserve.gpu.device import Scope
from vgfserve.gpu.submission import Submitter
from vgfserve.runtime._build.plan import Plan
from vgfserve.runtime._context.closable import Closable
from vgfserve.runtime._errors import UsageError
from vgfserve.runtime._execute.wiring import Wiring


class Execution(Closable):
    """One run at a time. One thread may submit and another wait, but not at the same moment."""

    def __init__(self, scope: Scope, wiring: Wiring) -> None:
        super().__init__(scope)
        self.plan: Plan = wiring.variant.plan
        self._wiring = wiring
        self._submitter = Submitter(scope)
        self._fence = self._submitter.fence

    def wait(self, timeout: float | None = None) -> None:
        """Wait for the submitted run, if any. After DeviceTimeoutError it is still in flight."""
        self._check_open()
        self._fence.wait(timeout)

    def done(self) -> bool:
        """Whether no run is in flight. Never blocks."""
        self._check_open()
        return self._fence.finished()

    def neural_statistics(self) -> dict[int, tuple[bytes, ...]]:
        """The accelerator's raw counters from the last run, by executable index, if they were asked for."""
        self._check_idle()
        return self._wiring.statistics()

    def _check_idle(self) -> None:
        self._check_open()
        if self._fence.pending and not self._fence.finished():
            raise UsageError("a run is still in flight; wait() for it first, or use a second execution")
