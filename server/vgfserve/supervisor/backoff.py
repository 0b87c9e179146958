"""When to try again a load that failed."""

import time
from typing import NamedTuple

from vgfserve.errors import InvalidRequestError, ServiceError

_LONGEST_SECONDS = 60.0
_REST_TO_WORK = 5  # a load that fails slowly must not keep a core busy


class Failure(NamedTuple):
    """A full disk, damage or a quarantine may pass unannounced. Only an invalid model stays so."""

    reason: str
    pause: float
    retry_at: float

    @classmethod
    def of(cls, error: ServiceError, started: float, shortest: float, before: "Failure | None") -> "Failure":
        """`started` is when the attempt began. The pause doubles with each failure, from `shortest`."""
        now = time.monotonic()
        pause = min(2 * before.pause, _LONGEST_SECONDS) if before else shortest
        is_final = isinstance(error, InvalidRequestError)
        rest = float("inf") if is_final else max(pause, _REST_TO_WORK * (now - started))
        return cls(str(error), pause, now + rest)

    @property
    def is_final(self) -> bool:
        return self.retry_at == float("inf")

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self.retry_at
