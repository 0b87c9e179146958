"""What staged and prepared executions have in common."""

import numpy as np

from vgfserve.gpu.device import Scope
from vgfserve.gpu.fence import POLL_SECONDS
from vgfserve.gpu.memory import Need, allocate_spans
from vgfserve.gpu.submission import Submitter
from vgfserve.runtime._build.plan import Plan
from vgfserve.runtime._context.closable import Closable
from vgfserve.runtime._errors import InvalidInputError, UsageError
from vgfserve.runtime._execute.wiring import Wiring


class Execution(Closable):
    """One run at a time. One thread may submit and another wait, but not at the same moment."""

    def __init__(self, scope: Scope, wiring: Wiring) -> None:
        super().__init__(scope)
        self.plan: Plan = wiring.variant.plan
        self._wiring = wiring
        checks = wiring.variant.method.checks
        flags = allocate_spans(scope, [Need(wiring.size_of(each)) for each in checks], host=True)
        for span in flags:
            span.mapped[:] = 0
        self._checks = list(zip(flags, checks.values(), strict=True))
        self._flag_copies = [(wiring.bytes_of(each), span) for each, span in zip(checks, flags, strict=True)]
        self._rows = self.plan.batch  # those of the last run that are not padding
        self._flight: Scope | None = None  # keeps the slots of a run with state, until it is seen to end
        scope.defer(self._land)
        self._submitter = Submitter(scope)
        self._fence = self._submitter.fence
        self.poll_seconds = 0 if scope.device.target.is_cpu else POLL_SECONDS  # a CPU device needs every core

    @property
    def poll_seconds(self) -> float:
        """How long `wait` polls before it sleeps. Set it to 0 if other threads need the core."""
        return self._fence.poll_seconds

    @poll_seconds.setter
    def poll_seconds(self, seconds: float) -> None:
        self._fence.poll_seconds = seconds

    def wait(self, timeout: float | None = None) -> None:
        """Wait for the submitted run, if any. After DeviceTimeoutError it is still in flight."""
        self._check_open()
        self._fence.wait(timeout)
        if self._flight:
            self._land()

    def done(self) -> bool:
        """Whether no run is in flight. Never blocks."""
        self._check_open()
        finished = self._fence.finished()
        if self._flight and finished:
            self._land()
        return finished

    def failures(self) -> dict[int, InvalidInputError]:
        """The rows of the last run that failed a check, such as on an index. Other rows are valid."""
        self._check_idle()
        found: dict[int, InvalidInputError] = {}
        for span, messages in self._checks:
            flags = span.mapped.view(np.int32)[: self._rows]
            for row in flags.nonzero()[0].tolist():
                found.setdefault(row, InvalidInputError(messages[flags[row] - 1]))
        return found

    def neural_statistics(self) -> dict[int, tuple[bytes, ...]]:
        """The accelerator's raw counters from the last run, by executable index, if they were asked for."""
        self._check_idle()
        return self._wiring.statistics()

    def _raise_failure(self) -> None:
        if self._checks and (failures := self.failures()):
            row = min(failures)
            raise InvalidInputError(f"row {row}: {failures[row]}") if self._rows > 1 else failures[row]

    def _check_idle(self) -> None:
        self._check_open()
        if self._fence.pending and not self._fence.finished():
            raise UsageError("a run is still in flight; wait() for it first, or use a second execution")
        if self._flight:
            self._land()

    def _land(self) -> None:
        flight, self._flight = self._flight, None
        if flight:
            flight.release()
