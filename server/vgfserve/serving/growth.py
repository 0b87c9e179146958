"""Builds larger batch sizes and further sessions in the background, for the lanes that need them.

A model serves as soon as batch size 1 is ready, and the scheduler uses only what is ready. So no request
waits for a new size, and a model that is run once or twice is never compiled again.
"""

import asyncio
import logging
import time
from collections.abc import Callable, Iterator

from vgfserve.runtime import Context
from vgfserve.serving.cache import Cache
from vgfserve.serving.child import Child
from vgfserve.serving.lane import Lane
from vgfserve.serving.settings import MIB, Settings

log = logging.getLogger(__name__)

# In the order of building: most of the gain comes first. A CPU gains little from batches.
_GPU_SIZES = (8, 32, 4, 16, 2)
_CPU_SIZES = (2, 8)
# Beyond these a single request already fills the device, and a larger batch only makes others wait.
_MAX_BATCH_SECONDS = 0.1
_MAX_BATCH_BYTES = 64 * MIB
# A model that builds faster than this is not worth the start of a child process.
_QUICK_BUILD_SECONDS = 0.15
_RECONSIDER_SECONDS, _RETRY_SECONDS = 1.0, 60.0


class Growth:
    def __init__(
        self,
        context: Context,
        cache: Cache,
        child: Child,
        settings: Settings,
        failed: Callable[[Lane, Exception], None],
    ) -> None:
        largest = settings.max_batch_size
        sizes = _CPU_SIZES if context.info.is_cpu else (*_GPU_SIZES, largest)
        self._sizes = tuple(dict.fromkeys(min(size, largest) for size in sizes))
        self._cache = cache
        self._child = child
        self._failed = failed
        self._wanted: dict[Lane, None] = {}
        self._worker: asyncio.Task[None] | None = None
        self._stepped = asyncio.Event()

    def want(self, lane: Lane) -> None:
        lane.next_growth = time.monotonic() + _RECONSIDER_SECONDS
        if not lane.feedback and self._next_size(lane):
            self._wanted[lane] = None
            if self._worker is None or self._worker.done():
                self._worker = asyncio.create_task(self._work())

    async def reach(self, lane: Lane, size: int) -> None:
        """Returns once a wanted lane takes batches of this size, or will grow no further."""
        while lane.largest < size and lane in self._wanted:
            self._stepped.clear()
            await self._stepped.wait()

    def forget(self, digest: str) -> None:
        """For a model that has lost its traffic to a newer version."""
        self._wanted = {lane: None for lane in self._wanted if lane.entry.content.digest != digest}
        self._stepped.set()

    def stop(self) -> None:
        self._wanted.clear()
        self._stepped.set()
        self._child.kill()

    async def _work(self) -> None:
        while self._wanted:
            lane = max(self._wanted, key=lambda lane: lane.last_used)
            if size := self._next_size(lane):
                await self._grow(lane, size)
            else:
                del self._wanted[lane]
            self._stepped.set()

    async def _grow(self, lane: Lane, size: int) -> None:
        quick = size in lane.free or lane.slots[0].build_seconds < _QUICK_BUILD_SECONDS
        try:
            with self._cache.holding(lane):
                await self._cache.add_slot(lane, size, None if quick else self._child, rehearse=True)
        except Exception as error:
            if self._wanted.pop(lane, "stopped") is None:
                fields = {"model": lane.entry.content.digest, "batch_size": size, "error": str(error)}
                log.warning("cannot build a further session; serving with those there are", extra=fields)
            lane.next_growth = time.monotonic() + _RETRY_SECONDS
            self._failed(lane, error)

    def _next_size(self, lane: Lane) -> int:
        """The batch size that the lane should get its next slot for, or 0."""
        if not lane.slots or lane.entry.retired:
            return 0
        have = [slot.size for slot in lane.slots]
        room = self._cache.limit - self._cache.bytes
        single_bytes = lane.slots[0].execution.device_bytes
        for size, count in self._plan(lane):
            if have.count(size) < count and size * single_bytes <= room:
                return size
        return 0

    def _plan(self, lane: Lane) -> Iterator[tuple[int, int]]:
        """Batch sizes, and how many slots of each: one fills while another runs and a third empties."""
        if lane.entry.compiled.batchable:
            execution = lane.slots[0].execution
            row_bytes = sum(
                array.nbytes for array in (*execution.inputs.values(), *execution.outputs.values())
            )
            for size in self._sizes:
                in_time = size == 2 or size * lane.single_seconds <= _MAX_BATCH_SECONDS
                if in_time and size * row_bytes <= _MAX_BATCH_BYTES:
                    yield size, 3 if size >= 16 else 2
        yield 1, 2
