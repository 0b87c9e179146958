"""Keeps an engine running on one device."""

import asyncio
import logging
import time
from collections import Counter
from contextlib import suppress
from typing import Any

from vgfserve.errors import PreconditionError, ServiceError, UnavailableError
from vgfserve.protocol.counts import Usage
from vgfserve.protocol.engine import MAX_LOSSES, Device, EngineStatus, SequenceEnd, Verdict, Warmup
from vgfserve.protocol.link import Link, LinkClosedError
from vgfserve.protocol.models import ModelId
from vgfserve.store.quarantine import Quarantine
from vgfserve.supervisor.blame import Blame, Loss
from vgfserve.supervisor.child import BEAT_SECONDS, Child
from vgfserve.supervisor.front_ends import FrontEnds
from vgfserve.supervisor.tree import EXIT_DEVICE_FAULT, Tree

log = logging.getLogger(__name__)

_SETTLED_SECONDS = 60.0  # an engine that lives this long has been of use, even with no request


class _Life:
    """One engine, and what it may tell the supervisor."""

    def __init__(self, tree: Tree) -> None:
        self.child = Child("engine", self, tree.logs, [tree.board_memory])
        self.born = time.monotonic()
        self.fault = self.hung = ""
        self.verdict: asyncio.Future[Verdict] = asyncio.get_running_loop().create_future()

    def device_lost(self, reason: str, hung: str) -> None:
        self.fault, self.hung = reason, hung


class EngineKeeper:
    device: Device  # once started

    def __init__(self, tree: Tree, index: int, front_ends: FrontEnds, quarantine: Quarantine) -> None:
        self.index = index
        self.models: frozenset[str] = frozenset()  # the digests for which front ends choose this engine
        self.status = EngineStatus()  # as last reported
        self.past = EngineStatus()  # the counters of the engines that have ended
        self.busy_seconds = 0.0
        self.restarts = 0
        self.is_lost = False  # until another engine has its models again
        self.is_running = False
        self._may_ask = asyncio.Event()  # an engine is running, or none ever will
        self._refusal = ""
        self._tree = tree
        self._front_ends = front_ends
        self._quarantine = quarantine
        self._blame = Blame()
        self._isolated: frozenset[str] = frozenset()
        self._to_reload: set[str] = set()
        self._life = _Life(tree)

    @property
    def child(self) -> Child:
        return self._life.child

    @property
    def backlog(self) -> int:
        return sum(self._tree.board.backlogs[self.index])

    async def start(self) -> None:
        """The first engine, whose failure to start is the server's."""
        self.device = await self._open(is_first=True)
        self._offer()
        self._tree.spawn(self._keep())

    async def ask(self, method: str, digest: str, *arguments: object) -> Any:
        """About a model. If the engine ends meanwhile, the next is asked, unless the model is the cause."""
        losses = 0.0
        while True:
            await self._may_ask.wait()
            if self._refusal:
                raise UnavailableError(self._refusal)
            life = self._life
            with suppress(LinkClosedError):
                return await life.child.link.ask(method, digest, *arguments)
            verdict = await asyncio.shield(life.verdict)
            # An end with the model not seen at work counts a little, so that no call is repeated for ever.
            losses += 0 if verdict.culprit else 1 if digest in verdict.active else 1 / MAX_LOSSES
            if digest == verdict.culprit or losses >= MAX_LOSSES:
                # Not UNAVAILABLE, or the client would take its upload to the next replica.
                raise PreconditionError(f"the model cannot be loaded: {verdict.reason}")

    def tell(self, method: str, *arguments: object) -> None:
        if self.is_running:
            self.child.link.tell(method, *arguments)

    def report(self) -> "asyncio.Future[Any]":
        return self.child.report(self._take_report)

    def unload(self, digest: str) -> None:
        self._to_reload.discard(digest)
        self.tell("unload", digest)
        self.place(self.models - {digest})

    def place(self, models: frozenset[str]) -> None:
        if models != self.models:
            self.models = models
            self._front_ends.place(self.index, models)

    async def _open(self, *, is_first: bool) -> Device:
        async with self.child.starting(is_first=is_first):
            await self.child.link.ask("start", self._tree.settings, self.index)
            device: Device = await self.child.link.ask("device")
        return device

    def _offer(self) -> None:
        self.is_running = True
        self._may_ask.set()
        self._isolated = frozenset()
        self._isolate_suspects()
        self._front_ends.attach(self.index, self.child.link)

    async def _keep(self) -> None:
        while True:
            await self.child.watch(self._take_report)
            self._to_reload |= self.status.resident_models & self.models
            verdict = await self._bury()
            self._to_reload.discard(verdict.culprit)
            if not await self._replace(verdict.reason):
                return
            self._tree.spawn(self._reload(self.child.link))

    async def _bury(self) -> Verdict:
        life, board = self._life, self._tree.board
        self.is_running, self.is_lost = False, True
        self._may_ask.clear()
        self._front_ends.report_health()
        ending, now = await life.child.end(), time.monotonic()
        await self._front_ends.refresh()  # so that any word that clears a suspect has arrived
        running, building = (activity.read() for activity in board.activities[self.index])
        has_served = board.batches[self.index] > 0 or now - life.born > _SETTLED_SECONDS
        loss = Loss(now, running, building, life.hung, bool(life.fault) or ending.has_crashed, has_served)
        reason = life.fault or f"the engine {ending.description}"
        verdict = Verdict(reason, running | building, self._blame.judge(loss), loss.is_fault)
        board.clear_engine(self.index)
        self.past, self.status = _ended(self.past, self.status), EngineStatus()
        self.place(frozenset())
        fields = {"engine": self.index, "model": verdict.culprit}
        log.critical(reason, extra=fields | {"active": " ".join(sorted(verdict.active))})
        if verdict.culprit:
            try:
                await asyncio.to_thread(self._quarantine.record, verdict.culprit)
            except OSError as error:
                log.error("cannot record the model's fault", extra=fields | {"error": str(error)})
        life.verdict.set_result(verdict)
        self._tree.spawn(self._acquit(loss, self._front_ends.lose(self.index, verdict)))
        return verdict

    async def _replace(self, reason: str) -> bool:
        while not self._blame.is_hopeless:
            try:
                self._life = _Life(self._tree)
                # `auto` would take the CPU for a GPU that has fallen off its bus.
                if (device := await self._open(is_first=False)) != self.device:
                    raise PreconditionError(f"{device.name} has taken the place of {self.device.name}")
            except (ServiceError, OSError) as error:
                reason = f"the device cannot be opened again: {error}"
                log.error(reason, extra={"engine": self.index})
                await self.child.end()
                self._blame.judge(Loss(time.monotonic()))
                await asyncio.sleep(BEAT_SECONDS)  # a driver may still be resetting the card
            else:
                self.restarts += 1
                self._offer()
                self._front_ends.report_health()
                return True
        log.critical("engines keep ending, with no model to blame", extra={"engine": self.index})
        self._refusal = reason
        self._may_ask.set()
        self._tree.give_up(reason, EXIT_DEVICE_FAULT)
        return False

    async def _reload(self, link: Link) -> None:
        """From the disk cache. Requests do not wait for this: each loads its own model if need be."""
        for digest in list(self._to_reload):
            try:
                if digest in self._to_reload:  # or it has been unloaded meanwhile
                    await link.ask("load", digest, None, Warmup(rehearse=True))
                    self.place(self.models | {digest})
            except LinkClosedError:
                return  # the next engine starts over
            except ServiceError:
                self._to_reload.discard(digest)  # the model's next request will say what is wrong
        if link.is_open:
            log.info("engine replaced", extra={"engine": self.index, "models": len(self._to_reload)})
            self.is_lost, self._to_reload = False, set()
            self.report()

    async def _acquit(self, loss: Loss, passed: "asyncio.Future[set[str]]") -> None:
        innocent = await passed
        loss.suspects -= innocent
        self._isolate_suspects()

    def _isolate_suspects(self) -> None:
        if self._blame.suspects != self._isolated:
            self._isolated = self._blame.suspects
            self.tell("isolate", self._isolated)

    def _take_report(self, counts: dict[ModelId | None, Usage], status: EngineStatus) -> None:
        self._tree.statistics.add(counts)
        self.busy_seconds += sum(usage.gpu_seconds.total for usage in counts.values())
        self.status = status
        self.place(self.models & status.open_models)
        self._blame.forget_old(time.monotonic())
        self._isolate_suspects()


def _ended(past: EngineStatus, last: EngineStatus) -> EngineStatus:
    """The counters of both. The sequences that were open have failed."""
    both = past + last
    return EngineStatus(
        cache_hits=both.cache_hits,
        cache_misses=both.cache_misses,
        cache_evictions=both.cache_evictions,
        compile_seconds=both.compile_seconds,
        sequences_started=both.sequences_started,
        sequences_ended=both.sequences_ended + Counter({SequenceEnd.FAILED: both.sequences_open}),
    )
