"""Which model, if any, is shown to have ended an engine; and when to stop starting new ones.

A batch that keeps the device past its limit has shown that by itself. A crash or a lost device may have any
cause, so the models at work become suspects. Each then runs alone, and is the culprit if it happens again.
"""

from collections import Counter
from dataclasses import dataclass, field

_MOST_LOSSES = 5
_MEMORY_SECONDS = 600.0


@dataclass(eq=False)
class Loss:
    """The end of one engine, or its failure to start. Models go by digest."""

    time: float
    running: frozenset[str] = frozenset()  # those that had work on the device
    building: frozenset[str] = frozenset()  # those that were being read or built
    hung: str = ""  # the one that the engine saw hang the device
    is_fault: bool = False  # of the device or the process itself. A kill from outside is no evidence
    has_served: bool = False
    suspects: set[str] = field(init=False)  # take out any whose requests have run again, and succeeded

    def __post_init__(self) -> None:
        self.suspects = set(self.running | self.building)


class Blame:
    """Of one engine, and those that replace it."""

    def __init__(self) -> None:
        self._faults: list[Loss] = []
        self._fruitless = 0  # engines in a row that ended before they had been of any use

    @property
    def suspects(self) -> frozenset[str]:
        return frozenset().union(*(fault.suspects for fault in self._faults))

    @property
    def is_hopeless(self) -> bool:
        return max(self._fruitless, sum(not fault.suspects for fault in self._faults)) >= _MOST_LOSSES

    def judge(self, loss: Loss) -> str:
        """The culprit's digest, or nothing."""
        self.forget_old(loss.time)
        culprit = ""
        if loss.is_fault:
            culprit = loss.hung or self._repeater(loss)
            self._faults.append(loss)
        for fault in self._faults:
            if culprit in fault.suspects:
                fault.suspects = {culprit}
        self._fruitless = 0 if culprit or loss.has_served else self._fruitless + 1
        return culprit

    def forget_old(self, now: float) -> None:
        self._faults = [fault for fault in self._faults if now - fault.time < _MEMORY_SECONDS]

    def _repeater(self, loss: Loss) -> str:
        """The one model at work, if it is a suspect already. Other builds go on beside a suspect's run."""
        candidates = loss.running or loss.building
        if len(candidates) != 1:
            return ""
        (model,) = candidates
        earlier = Counter(suspect for fault in self._faults for suspect in fault.suspects)
        # A suspect is built in a worker first. One that keeps passing there is not the cause.
        has_rival = earlier[model] < 2 and any(earlier[other] for other in loss.building - candidates)
        return model if earlier[model] and not has_rival else ""
