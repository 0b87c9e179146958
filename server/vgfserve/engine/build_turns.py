"""Decides which builds run. One that nobody waits for goes on only while it holds up no other."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from vgfserve.engine.interruption import Interruption
from vgfserve.engine.loaded_model import LoadedModel
from vgfserve.errors import ExpiredError
from vgfserve.runtime import hosting
from vgfserve.tracebacks import detached

BUILDS_AT_ONCE = 4
_BUILDS_PER_MODEL = 2  # so that one model's new shapes leave turns for others
# Builds that compete are polled, since telling them of each request that leaves would cost the hot path.
_REVIEW_SECONDS = 0.05


@dataclass(eq=False)
class _Claim:
    model: LoadedModel
    is_awaited: Callable[[], bool]
    interruption: Interruption = field(default_factory=Interruption)
    decided: asyncio.Event = field(default_factory=asyncio.Event)  # it has a turn, or needs none


class BuildTurns:
    """Belongs to the event loop."""

    def __init__(self) -> None:
        self._waiting: list[_Claim] = []
        self._running: list[_Claim] = []  # the oldest first
        self._next_review: asyncio.TimerHandle | None = None

    async def run(
        self,
        model: LoadedModel,
        is_awaited: Callable[[], bool],
        build: Callable[[Interruption], Awaitable[None]],
    ) -> None:
        """Raises ExpiredError if nobody waits for the build when it would start, or once it is interrupted.

        An interrupted build keeps its turn until it has stopped, so threads and workers cannot pile up.
        If somebody has come to wait for it by then, it starts again.
        """
        while is_awaited():
            self._waiting.append(claim := _Claim(model, is_awaited))
            try:
                self._review()
                await claim.decided.wait()
                if claim in self._running and is_awaited():
                    return await build(claim.interruption)
            except hosting.CompileInterruptedError as error:
                detached(error)  # its frames would keep the model's mapping
            finally:
                for claims in self._waiting, self._running:
                    if claim in claims:
                        claims.remove(claim)
                self._review()
        raise ExpiredError("nothing waits for this model any more")

    def _review(self) -> None:
        self._hand_out_turns()
        self._free_turns()
        self._free_compilers()
        if self._next_review:
            self._next_review.cancel()
        if len(self._waiting) + len(self._running) > 1:
            self._next_review = asyncio.get_running_loop().call_later(_REVIEW_SECONDS, self._review)

    def _hand_out_turns(self) -> None:
        claims, self._waiting = self._waiting, []
        for claim in claims:
            if not claim.is_awaited():
                claim.decided.set()
            elif _in_the_way(claim, self._running):
                self._waiting.append(claim)
            else:
                self._running.append(claim)
                claim.decided.set()

    def _free_turns(self) -> None:
        """Interrupts no more builds than it must, counting on the turns of those that are stopping."""
        holders = [claim for claim in self._running if not claim.interruption.is_set]
        for claim in self._waiting:
            if others := _in_the_way(claim, holders):
                abandoned = next((other for other in others if not other.is_awaited()), None)
                if abandoned is None:
                    continue
                abandoned.interruption.set()
                holders.remove(abandoned)
            holders.append(claim)

    def _free_compilers(self) -> None:
        """In this process a model compiles one thing at a time, so a turn alone may not be enough."""
        compiling = [claim for claim in self._running if claim.interruption.is_compiling_here]
        needed = {claim.model for claim in compiling if claim.is_awaited()}
        for claim in compiling:
            if claim.model in needed and not claim.is_awaited():
                claim.interruption.set()


def _in_the_way(claim: _Claim, holders: list[_Claim]) -> list[_Claim]:
    """Those of which one must end before the claim can have a turn."""
    own = [other for other in holders if other.model is claim.model]
    if len(own) >= _BUILDS_PER_MODEL:
        return own
    return holders if len(holders) >= BUILDS_AT_ONCE else []
