"""All of the server's engines as one: which of them loads a model, and when another joins in."""

import asyncio
import logging
import os
import time
from collections.abc import Sequence

from vgfserve.errors import PreconditionError, ServiceError
from vgfserve.protocol.engine import StagedFiles, Warmup
from vgfserve.protocol.models import Description
from vgfserve.supervisor.child import gather_reports
from vgfserve.supervisor.engine_keeper import EngineKeeper
from vgfserve.supervisor.tree import Tree

log = logging.getLogger(__name__)

_RETRY_SECONDS = 60.0


class Engines:
    def __init__(self, tree: Tree, keepers: Sequence[EngineKeeper]) -> None:
        self.keepers = keepers
        self._tree = tree
        self._spreading: set[str] = set()

    @property
    def running(self) -> list[EngineKeeper]:
        return [keeper for keeper in self.keepers if keeper.is_running]

    async def start(self) -> None:
        await asyncio.gather(*(keeper.start() for keeper in self.keepers))
        if len({keeper.device.backend for keeper in self.keepers}) > 1:
            raise PreconditionError("the devices would use different back ends; choose one with --backend")

    async def refresh(self) -> None:
        """Brings their statuses, and the statistics, up to date."""
        await gather_reports(keeper.report() for keeper in self.running)

    async def describe(self, digest: str) -> Description:
        description: Description = await (self.running or self.keepers)[0].ask("describe", digest)
        return description

    async def load(
        self, digest: str, staged: StagedFiles | None = None, warmup: Warmup | None = None
    ) -> Description:
        """Wherever it is, or the version that it replaces is; else on the engine that has fewest models."""
        candidates, wanted = self.running or self.keepers, {digest, warmup.replaces if warmup else ""}
        keepers = [keeper for keeper in candidates if wanted & keeper.models]
        keepers = keepers or [min(candidates, key=lambda keeper: len(keeper.models))]
        # In turn: the first fills the disk cache for the others, and a harmful model meets only one.
        for keeper in keepers:
            description: Description = await keeper.ask("load", digest, staged, warmup)
            keeper.place(keeper.models | {digest})
        return description

    def expect_traffic(self, digest: str) -> None:
        self._tell("expect_traffic", digest)

    def unload(self, digest: str) -> None:
        for keeper in self.keepers:
            keeper.unload(digest)

    async def open_models(self) -> frozenset[str]:
        await self.refresh()
        return frozenset().union(*(keeper.status.open_models for keeper in self.keepers))

    def remember_digest(self, status: os.stat_result, digest: str) -> None:
        self._tell("remember_digest", status, digest)

    def drain(self) -> None:
        self._tell("drain")

    def spread(self, digest: str) -> None:
        """For a model whose engines are all crowded. Requests go to the next only once it is warm."""
        holders = [keeper.backlog for keeper in self.running if digest in keeper.models]
        others = [keeper for keeper in self.running if digest not in keeper.models]
        if holders and others and digest not in self._spreading:
            keeper = min(others, key=lambda keeper: keeper.backlog)
            if keeper.backlog < min(holders):
                self._spreading.add(digest)
                self._tree.spawn(self._spread(digest, keeper))

    def withdraw_evicted(self) -> None:
        """A model that one engine has evicted is sent to those that still have it."""
        resident = frozenset().union(*(each.status.resident_models & each.models for each in self.keepers))
        for keeper in self.keepers:
            status = keeper.status
            keeper.place(keeper.models - (resident & status.open_models - status.resident_models))

    async def _spread(self, digest: str, keeper: EngineKeeper) -> None:
        started = time.monotonic()
        try:
            await keeper.ask("load", digest, None, Warmup(rehearse=True))
        except ServiceError as error:
            fields = {"model": digest, "engine": keeper.index, "error": str(error)}
            log.warning("cannot load a busy model on another engine", extra=fields)
            await asyncio.sleep(_RETRY_SECONDS)
        else:
            keeper.place(keeper.models | {digest})
            keeper.tell("expect_traffic", digest)
            seconds = round(time.monotonic() - started, 3)
            log.info("model spread", extra={"model": digest, "engine": keeper.index, "seconds": seconds})
        finally:
            self._spreading.remove(digest)

    def _tell(self, method: str, *arguments: object) -> None:
        for keeper in self.keepers:
            keeper.tell(method, *arguments)
