"""Counting device memory before it is allocated."""

import threading

from vgfserve.gpu.device import Scope
from vgfserve.runtime._errors import LimitExceededError


class MemoryLedger:
    """Counts the device memory of one compiled execution against its limit."""

    def __init__(self, limit: int | None) -> None:
        self.used = 0
        self._limit = limit
        self._lock = threading.RLock()

    def check(self, size: int) -> None:
        if self._limit is not None and size > self._limit:
            raise LimitExceededError(
                f"the model needs {size} bytes; the limit on device memory per model is {self._limit} bytes"
            )

    def reserve(self, scope: Scope, size: int) -> None:
        """Count bytes that are about to be allocated, until the scope closes."""
        with self._lock:
            self.check(self.used + size)
            self.used += size
        scope.defer(lambda: self._release(size))

    def _release(self, size: int) -> None:
        with self._lock:
            self.used -= size
