"""Tells the engines what to load and unload, and remembers what they said of each model."""

import asyncio
import time
from collections import Counter
from collections.abc import Container, Iterator
from contextlib import contextmanager

from vgfserve.protocol.engine import StagedFiles, Warmup
from vgfserve.protocol.models import Description, Model
from vgfserve.supervisor.engines import Engines
from vgfserve.supervisor.front_ends import FrontEnds
from vgfserve.supervisor.tree import Tree

_IN_USE_SECONDS = 5.0


class Loader:
    def __init__(self, tree: Tree, engines: Engines, front_ends: FrontEnds) -> None:
        self._tree = tree
        self._engines = engines
        self._front_ends = front_ends
        self._descriptions: dict[str, Description] = {}  # a digest's never changes
        self._holds = Counter[str]()
        self._discarded: dict[str, asyncio.Task[None]] = {}  # each waits for the front ends to let go

    async def describe(self, digest: str) -> Description:
        if digest not in self._descriptions:
            self._descriptions[digest] = await self._engines.describe(digest)
        return self._descriptions[digest]

    async def open(self, digest: str, staged: StagedFiles | None = None) -> Description:
        description = self._descriptions[digest] = await self._engines.load(digest, staged)
        return description

    async def warm(
        self, digest: str, staged: StagedFiles | None = None, *, named: bool, replaces: Model | None
    ) -> Description:
        warmup = Warmup(named)
        if replaces:
            warmup = Warmup(named, replaces.id.digest, await self._batch_size_in_use(replaces))
        description = self._descriptions[digest] = await self._engines.load(digest, staged, warmup)
        return description

    @contextmanager
    def holding(self, digest: str) -> Iterator[None]:
        """Keeps the model in its engines, even if it is discarded meanwhile."""
        self._holds[digest] += 1
        try:
            yield
        finally:
            if others := self._holds.pop(digest) - 1:
                self._holds[digest] = others
            elif digest in self._discarded and self._discarded[digest].done():
                del self._discarded[digest]
                self.discard(digest)

    def unload(self, digest: str) -> None:
        """For a model that the store has, from which it is loaded again if need be."""
        self._engines.unload(digest)

    def discard(self, digest: str) -> None:
        """Unloads a model once nothing holds it, since the store may lack it, or a request be on its way."""
        if digest not in self._discarded:
            self._discarded[digest] = self._tree.spawn(self._unload_once_released(digest))

    def keep(self, digest: str, *, named: bool) -> None:
        """For a warm, held model that is in the store now. It takes back any `discard`."""
        if waiting := self._discarded.pop(digest, None):
            waiting.cancel()
        if named:  # only now, since building would slow the storing down
            self._engines.expect_traffic(digest)

    async def open_models(self) -> frozenset[str]:
        return await self._engines.open_models()

    def is_held(self, digest: str) -> bool:
        return digest in self._holds

    def forget_all_but(self, digests: Container[str]) -> None:
        self._descriptions = {
            digest: known
            for digest, known in self._descriptions.items()
            if digest in digests or self.is_held(digest)
        }

    async def _unload_once_released(self, digest: str) -> None:
        await self._front_ends.released(digest)
        if not self.is_held(digest):
            del self._discarded[digest]
            self._engines.unload(digest)

    async def _batch_size_in_use(self, model: Model) -> int:
        """A busy version's successor must take its batches, or the switch would cut throughput."""
        await self._engines.refresh()
        usage = self._tree.statistics.usage(model.id)
        return max(usage.batches) if time.time() - usage.last_used < _IN_USE_SECONDS else 1
