"""Tells the engine what to load and unload, and remembers what it said of each model."""

import time
from collections.abc import Callable, Container

from vgfserve.protocol.engine import Engine, StagedFiles, Warmup
from vgfserve.protocol.models import Description, Model
from vgfserve.protocol.statistics import Statistics

_IN_USE_SECONDS = 5.0


class _Hold:
    """Each request in shared memory takes one, and `contextmanager` would cost several times as much."""

    __slots__ = ("_counts", "_digest", "_released")

    def __init__(self, counts: dict[str, int], digest: str, released: Callable[[str], None]) -> None:
        self._counts, self._digest, self._released = counts, digest, released

    def __enter__(self) -> None:
        self._counts[self._digest] = self._counts.get(self._digest, 0) + 1

    def __exit__(self, *_: object) -> None:
        if others := self._counts.pop(self._digest) - 1:
            self._counts[self._digest] = others
        else:
            self._released(self._digest)


class Loader:
    def __init__(self, engine: Engine, statistics: Statistics) -> None:
        self._engine = engine
        self._statistics = statistics
        self._descriptions: dict[str, Description] = {}  # a digest's never changes
        self._holds: dict[str, int] = {}
        self._discarded: set[str] = set()

    async def describe(self, digest: str) -> Description:
        if digest not in self._descriptions:
            self._descriptions[digest] = await self._engine.describe(digest)
        return self._descriptions[digest]

    async def open(self, digest: str, staged: StagedFiles | None = None) -> Description:
        description = self._descriptions[digest] = await self._engine.load(digest, staged)
        return description

    async def warm(
        self, digest: str, staged: StagedFiles | None = None, *, named: bool, replaces: Model | None
    ) -> Description:
        warmup = Warmup(named)
        if replaces:
            warmup = Warmup(named, replaces.id.digest, self._batch_size_in_use(replaces))
        description = self._descriptions[digest] = await self._engine.load(digest, staged, warmup)
        return description

    def holding(self, digest: str) -> "_Hold":
        return _Hold(self._holds, digest, self._released)

    def unload(self, digest: str) -> None:
        """For a model that the store has, from which it is loaded again if need be."""
        self._engine.unload(digest)

    def discard(self, digest: str) -> None:
        """For a model that the store lacks. It could not be loaded again, so it stays while it is held."""
        if digest in self._holds:
            self._discarded.add(digest)
        else:
            self._discarded.discard(digest)
            self._engine.unload(digest)

    def keep(self, digest: str, *, named: bool) -> None:
        """For a warm, held model that is in the store now. It takes back any `discard`."""
        self._discarded.discard(digest)
        if named:  # only now, since building would slow the storing down
            self._engine.expect_traffic(digest)

    async def open_models(self) -> frozenset[str]:
        return (await self._engine.status()).open_models

    def is_held(self, digest: str) -> bool:
        return digest in self._holds

    def forget_all_but(self, digests: Container[str]) -> None:
        self._descriptions = {
            digest: known
            for digest, known in self._descriptions.items()
            if digest in digests or self.is_held(digest)
        }

    def _released(self, digest: str) -> None:
        if digest in self._discarded:
            self.discard(digest)

    def _batch_size_in_use(self, model: Model) -> int:
        """A busy version's successor must take its batches, or the switch would cut throughput."""
        usage = self._statistics.usage(model.id)
        return max(usage.batches) if time.time() - usage.last_used < _IN_USE_SECONDS else 1
