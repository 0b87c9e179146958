"""Which model, if any, is shown to have ended an engine; and when to stop starting new ones.

A batch that keeps the device past its limit has shown that by itself. A crash or a lost device may have any
cause, so the models at work become suspects. Each then runs alone, and is the culprit if it happens again.
"""

from dataclasses import dataclass

_MOST_LOSSES = 5
_MEMORY_SECONDS = 600.0


@dataclass(frozen=True)
class Loss:
    """The end of one engine, or its failure to start."""

    time: float
    active: frozenset[str] = frozenset()  # the digests of the models that it was working on
    hung: str = ""  # the one that it saw hang the device
    is_fault: bool = False  # of the device or the process itself. A kill from outside is no evidence
    has_served: bool = False


class Blame:
    """Of one engine, and those that replace it."""

    def __init__(self) -> None:
        self._suspects: dict[str, float] = {}
        self._unexplained: list[Loss] = []
        self._fruitless = 0  # engines in a row that ended before they had been of any use

    @property
    def suspects(self) -> frozenset[str]:
        return frozenset(self._suspects)

    @property
    def is_hopeless(self) -> bool:
        return max(self._fruitless, len(self._unexplained)) >= _MOST_LOSSES

    def judge(self, loss: Loss) -> str:
        """The culprit's digest, or nothing."""
        self.forget_old(loss.time)
        is_repeated = loss.is_fault and len(loss.active) == 1 and loss.active <= self.suspects
        culprit = loss.hung or (next(iter(loss.active)) if is_repeated else "")
        self._fruitless = 0 if culprit or loss.has_served else self._fruitless + 1
        if culprit:
            self._suspects[culprit] = loss.time
            self._unexplained = [each for each in self._unexplained if culprit not in each.active]
        elif loss.is_fault:
            self._suspects |= dict.fromkeys(loss.active, loss.time)
            self._unexplained.append(loss)
        return culprit

    def acquit(self, digest: str) -> None:
        """For a suspect whose requests have all run again, and succeeded."""
        self._suspects.pop(digest, None)

    def forget_old(self, now: float) -> None:
        self._suspects = {
            digest: since for digest, since in self._suspects.items() if now - since < _MEMORY_SECONDS
        }
        self._unexplained = [each for each in self._unexplained if now - each.time < _MEMORY_SECONDS]
