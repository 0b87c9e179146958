"""Builds the full program of each slot that runs a provisional one, and swaps it in between batches.

The slow part happens in a worker of its own, and holds nothing of the model. So meanwhile no other build
waits for it, and the model can be evicted or unloaded.
"""

import asyncio
import logging
from contextlib import closing

from vgfserve.engine.batch_queue import BatchQueue
from vgfserve.engine.builder import Builder
from vgfserve.engine.cache import Cache
from vgfserve.engine.compile_worker import CompileWorker
from vgfserve.engine.errors import translate
from vgfserve.engine.loaded_model import State
from vgfserve.engine.slot import Slot
from vgfserve.protocol.settings import Settings
from vgfserve.runtime import Context

log = logging.getLogger(__name__)

_NICENESS = 10  # the driver's compiler takes every core, and requests need them more


class Upgrader:
    def __init__(self, context: Context, settings: Settings, cache: Cache, builder: Builder) -> None:
        self._cache = cache
        self._builder = builder
        self._worker = CompileWorker(context, settings, _NICENESS)
        self._waiting: dict[Slot, BatchQueue] = {}
        self._current: Slot | None = None  # the one of those that is being built
        self._is_stopped = False
        self._task: asyncio.Task[None] | None = None

    @property
    def pending(self) -> int:
        return sum(self._is_wanted(queue, slot) for slot, queue in self._waiting.items())

    def consider(self, queue: BatchQueue) -> None:
        """Call when a queue has gained a slot."""
        if queue.slots[-1].is_provisional and not self._is_stopped:
            self._waiting[queue.slots[-1]] = queue
            if self._task is None or self._task.done():
                self._task = asyncio.create_task(self._work())

    def drop_unwanted(self) -> None:
        """Call when a model has been unloaded. The slots that wait would keep its file mapped."""
        self._waiting = {slot: queue for slot, queue in self._waiting.items() if self._is_wanted(queue, slot)}
        if self._current and self._current not in self._waiting:
            self._worker.kill()

    def stop(self) -> None:
        self._is_stopped = True
        self._waiting.clear()
        self._worker.kill()

    def _is_wanted(self, queue: BatchQueue, slot: Slot) -> bool:
        return not self._is_stopped and queue.model.state is State.RESIDENT and slot in queue.slots

    async def _work(self) -> None:
        while self._waiting:
            slot, queue = max(self._waiting.items(), key=lambda item: item[1].last_used)
            self._current = slot
            try:
                await self._upgrade(queue, slot)
            except Exception as error:
                fields = {
                    "model": queue.model.digest,
                    "batch_size": slot.size,
                    "error": str(translate(error)),
                }
                if self._is_wanted(queue, slot):
                    log.warning("cannot build the fastest kernels; serving with the others", extra=fields)
            self._waiting.pop(slot, None)
            self._current = None

    async def _upgrade(self, queue: BatchQueue, slot: Slot) -> None:
        model, method, shapes = queue.model, queue.method, queue.shapes
        if not self._is_wanted(queue, slot):
            return
        if not model.compiled.is_compiled(slot.size, dict(shapes) or None, method=method):
            with closing(model.files.duplicate()) as files:
                await asyncio.to_thread(files.verify)
                if self._is_wanted(queue, slot):
                    await asyncio.to_thread(self._worker.build, files, method, slot.size, shapes, full=True)
        if self._is_wanted(queue, slot):
            with self._cache.holding(queue):
                await self._builder.replace_slot(queue, slot)
