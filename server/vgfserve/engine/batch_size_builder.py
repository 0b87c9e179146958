"""Builds larger batch sizes and further slots in the background, for the queues that need them.

A model serves as soon as batch size 1 is ready, and the scheduler uses only what is ready. So no request
waits for a new size, and a model that is run once or twice is never compiled again.
"""

import asyncio
import logging
import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from vgfserve.engine.batch_queue import BatchQueue
from vgfserve.engine.builder import Builder
from vgfserve.engine.cache import Cache
from vgfserve.engine.compile_worker import CompileWorker
from vgfserve.engine.errors import translate
from vgfserve.engine.interruption import Interruption
from vgfserve.engine.loaded_model import LoadedModel, State
from vgfserve.protocol.settings import MIB, Settings
from vgfserve.runtime import Context, hosting
from vgfserve.tracebacks import detached

log = logging.getLogger(__name__)

# In the order of building: most of the gain comes first. A CPU gains little from batches.
_GPU_SIZES = (8, 32, 4, 16, 2)
_CPU_SIZES = (2, 8)
# Beyond these a single request already fills the device, and a larger batch only makes others wait.
_MAX_BATCH_SECONDS = 0.1
_MAX_BATCH_BYTES = 64 * MIB
# A model that builds faster than this is not worth the start of a worker.
_QUICK_BUILD_SECONDS = 0.15
_RECONSIDER_SECONDS, _RETRY_SECONDS = 1.0, 60.0
_IN_USE_SECONDS = 5.0
# Only an older build gives way to a version swap. Most end sooner, and their work would be lost.
_GIVE_WAY_SECONDS = 1.5


@dataclass
class _Growth:
    """The build under way."""

    queue: BatchQueue
    interruption: Interruption = field(default_factory=Interruption)
    is_slow: bool = False


class BatchSizeBuilder:
    def __init__(self, context: Context, settings: Settings, cache: Cache, builder: Builder) -> None:
        largest = settings.max_batch_size
        sizes = _CPU_SIZES if context.info.is_cpu else (*_GPU_SIZES, largest)
        self._sizes = tuple(dict.fromkeys(min(size, largest) for size in sizes))
        # A batch that outlasts the limit counts as a hung device, and the device's pace varies.
        self._max_seconds = settings.max_run_seconds / 2
        self._cache = cache
        self._builder = builder
        self._worker = CompileWorker(context, settings)  # its own, so that no first build waits behind these
        self._wanted: set[BatchQueue] = set()
        self._awaited: list[BatchQueue] = []
        self._last_turns = WeakKeyDictionary[LoadedModel, float]()
        self._is_stopped = False
        self._task: asyncio.Task[None] | None = None
        self._growth: _Growth | None = None
        self._stepped = asyncio.Event()

    def want(self, queue: BatchQueue) -> None:
        queue.next_growth = time.monotonic() + _RECONSIDER_SECONDS
        if not self._is_stopped and not queue.feedback and self._next_size(queue):
            self._wanted.add(queue)
            if self._task is None or self._task.done():
                self._task = asyncio.create_task(self._work())

    async def reach(self, queue: BatchQueue, size: int) -> None:
        """Returns once a wanted queue takes batches of this size, or will grow no further."""
        self._awaited.append(queue)
        try:
            while queue.largest < size and queue in self._wanted:
                self._give_way()
                self._stepped.clear()
                await self._stepped.wait()
        finally:
            self._awaited.remove(queue)
            self._give_way()  # the build under way may have been for this swap

    def forget(self, digest: str) -> None:
        """For a model that has lost its traffic to a newer version."""
        self._wanted = {queue for queue in self._wanted if queue.model.digest != digest}
        self._stepped.set()

    def stop(self) -> None:
        self._is_stopped = True
        self._wanted.clear()
        self._stepped.set()
        if self._growth:
            self._growth.interruption.set()
        self._worker.kill()

    async def _work(self) -> None:
        while self._wanted:
            queue = max(self._wanted, key=self._urgency)
            if size := self._next_size(queue):
                await self._grow(queue, size)
            else:
                self._wanted.remove(queue)
            self._wanted = {queue for queue in self._wanted if queue.slots}  # the others were evicted
            self._stepped.set()

    def _urgency(self, queue: BatchQueue) -> tuple[bool, bool, float, float]:
        """A version swap comes first, then models in use. They take turns, so new shapes starve no one."""
        in_use = time.monotonic() - queue.last_used < _IN_USE_SECONDS
        return queue in self._awaited, in_use, -self._last_turns.get(queue.model, 0.0), queue.last_used

    async def _grow(self, queue: BatchQueue, size: int) -> None:
        self._last_turns[queue.model] = time.monotonic()
        quick = queue.slots[0].build_seconds < _QUICK_BUILD_SECONDS
        worker = None if quick else self._worker
        growth = self._growth = _Growth(queue)
        timer = asyncio.get_running_loop().call_later(_GIVE_WAY_SECONDS, self._note_slow, growth)
        try:
            with self._cache.holding(queue):
                await self._builder.add_slot(
                    queue, size, worker, rehearse=True, interruption=growth.interruption
                )
        except hosting.CompileInterruptedError as error:
            detached(error)  # the queue is still wanted, so it gets another turn
        except Exception as error:
            failure = translate(error)
            if queue in self._wanted:
                self._wanted.remove(queue)
                fields = {"model": queue.model.digest, "batch_size": size, "error": str(failure)}
                log.warning("cannot build a further session; serving with those there are", extra=fields)
            queue.next_growth = time.monotonic() + _RETRY_SECONDS
        finally:
            timer.cancel()
            self._growth = None

    def _note_slow(self, growth: _Growth) -> None:
        growth.is_slow = True
        self._give_way()

    def _give_way(self) -> None:
        growth, swaps = self._growth, self._wanted.intersection(self._awaited)
        if growth and growth.is_slow and swaps and growth.queue not in swaps:
            growth.interruption.set()

    def _next_size(self, queue: BatchQueue) -> int:
        """The batch size that the queue should get its next slot for, or 0."""
        if not queue.slots or queue.model.state is not State.RESIDENT:
            return 0
        have = [slot.size for slot in queue.slots]
        room = self._cache.limit - self._cache.bytes
        single_bytes = queue.slots[0].execution.device_bytes
        for size, count in self._plan(queue):
            if have.count(size) < count and size * single_bytes <= room:
                return size
        return 0

    def _plan(self, queue: BatchQueue) -> Iterator[tuple[int, int]]:
        """Batch sizes, and how many slots of each: one fills while another runs and a third empties.

        Until a row has been timed, only the second slot of size 1 is planned, and its rehearsal times one. It
        also corrects a first time that included a CPU driver's code generation.
        """
        largest = queue.slots[0].traits.largest_batch or math.inf
        if largest > 1:
            execution = queue.slots[0].execution
            row_bytes = sum(
                array.nbytes for array in (*execution.inputs.values(), *execution.outputs.values())
            )
            for size in dict.fromkeys(int(min(size, largest)) for size in self._sizes):
                seconds = size * queue.quickest_seconds
                in_time = seconds <= self._max_seconds and (size == 2 or seconds <= _MAX_BATCH_SECONDS)
                if in_time and size * row_bytes <= _MAX_BATCH_BYTES:
                    yield size, 3 if size >= 16 else 2
        yield 1, 2
