"""The models that are on the device: loads each once, and evicts the least recently used idle ones."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from vgfserve.runtime import CompiledExecution, Context, LimitExceededError, Limits, OutOfDeviceMemoryError
from vgfserve.serving.child import Child, compile_limits
from vgfserve.serving.content import Content, Shapes
from vgfserve.serving.errors import ExpiredError
from vgfserve.serving.lane import Entry, Lane, Slot
from vgfserve.serving.metrics import Metrics
from vgfserve.serving.quarantine import Quarantine
from vgfserve.serving.settings import GIB, MIB, Settings
from vgfserve.serving.store import Store

log = logging.getLogger(__name__)

MAX_SHAPES = 8  # idle sets of input shapes kept for one dynamic model
_BUILD_THREADS = 4
_MEMORY_WAITS, _MEMORY_WAIT_SECONDS = 10, 0.1


class Cache:
    def __init__(
        self,
        context: Context,
        store: Store,
        quarantine: Quarantine,
        settings: Settings,
        metrics: Metrics,
        loaded: Callable[[Lane, BaseException | None], None],
    ) -> None:
        """`loaded` hears of each slot that a lane gains, and of each lane that fails to load."""
        default = 2 * GIB if context.info.is_cpu else context.info.memory_bytes * 3 // 4
        self.limit = default if settings.cache_bytes is None else settings.cache_bytes
        self.entries: dict[object, Entry] = {}  # by digest
        self.crowded = False  # whether `trim` has work left, for when something becomes idle
        self._context = context
        self._store = store
        self._quarantine = quarantine
        self._settings = settings
        self._metrics = metrics
        self._loaded = loaded
        self._child = Child(context, store, settings)
        self._threads = ThreadPoolExecutor(_BUILD_THREADS + 1, "vgf-build")  # one more for Growth
        self._turns = asyncio.Semaphore(_BUILD_THREADS)
        self._closer = ThreadPoolExecutor(1, "vgf-free")

    @property
    def bytes(self) -> int:
        return sum(entry.bytes for entry in list(self.entries.values()))

    def lane(self, content: Content, shapes: Shapes, key: object, *, rehearse: bool = False) -> Lane:
        """A new lane starts loading. The caller must queue on it or hold it at once."""
        entry = self.entries.get(content.digest)
        if entry and entry.content.damaged and not content.damaged:
            # The file was uploaded again. What was built from the damaged one only finishes its requests.
            entry.key, entry.retired, self.crowded = entry, True, True
            self.entries[entry] = self.entries.pop(content.digest)
            entry = None
        if entry and (lane := entry.lanes.get(key)):
            self._metrics.cache_hits += 1
            return lane
        self._metrics.cache_misses += 1
        if entry is None:
            entry = self.entries[content.digest] = Entry(content, self._compiled(content))
        lane = entry.lanes[key] = Lane(entry, key, shapes)
        lane.last_used = time.monotonic()
        lane.holds += 1
        lane.loading = asyncio.create_task(self._load(lane, rehearse))
        return lane

    def is_batchable(self, content: Content) -> bool:
        if content.batchable is None:
            with self._compiled(content) as compiled:
                content.batchable = compiled.batchable
        return content.batchable

    @contextmanager
    def holding(self, lane: Lane) -> Iterator[None]:
        lane.holds += 1
        try:
            yield
        finally:
            lane.holds -= 1
            self.trim()

    async def add_slot(self, lane: Lane, size: int, child: Child | None, *, rehearse: bool) -> None:
        """The caller holds the lane. With a child, the compiling is done there."""
        slot = await asyncio.get_running_loop().run_in_executor(
            self._threads, self._build, lane, size, child, rehearse
        )
        if size not in lane.free:
            self._metrics.compile_seconds.observe(slot.build_seconds)
        lane.add(slot)
        lane.entry.bytes = lane.entry.compiled.device_bytes
        self._loaded(lane, None)

    def discard(self, lane: Lane) -> None:
        """Frees a lane that will not be used again, unless it is busy; then call again later."""
        if not lane.busy and not lane.closed:
            self._close(lane.entry, [lane])

    def retire(self, digest: str) -> None:
        """Frees a model once its requests have finished."""
        if entry := self.entries.get(digest):
            entry.retired = True
            self.trim()

    def trim(self) -> None:
        for entry in list(self.entries.values()):
            if entry.retired and not entry.busy:
                self._evict(entry)
            elif len(entry.lanes) > MAX_SHAPES:
                self._trim_lanes(entry, MAX_SHAPES)
        # The newest stays even if it is too large alone, or it would be loaded anew for every request.
        while self._is_full() and self._evict_oldest(spare=max(self.entries.values(), key=_last_used)):
            pass
        self.crowded = self._is_full() or any(
            entry.retired or len(entry.lanes) > MAX_SHAPES for entry in self.entries.values()
        )

    def end_idle_child(self) -> None:
        self._child.end_if_idle()

    def stop(self) -> None:
        self._child.kill()

    async def _load(self, lane: Lane, rehearse: bool) -> BaseException | None:
        content = lane.entry.content
        try:
            async with self._turns:
                if lane.holds == 1 and not lane.queue:
                    raise ExpiredError("nothing waits for this model any more")
                await asyncio.to_thread(self._admit, content)
                # Compiling a large model here would hold the GIL against the requests of others.
                disturbs = content.size > MIB and any(
                    other.flying_rows for entry in self.entries.values() for other in entry.lanes.values()
                )
                reaches_driver = content.has_shaders or self._context.backend == "data-graph"
                child = self._child if reaches_driver or disturbs else None
                await self._add_first_slot(lane, child, rehearse)
        except Exception as error:
            lane.holds -= 1
            self._loaded(lane, error)
            self._close(lane.entry, [lane])
            return error
        lane.holds -= 1
        if lane.abandoned:
            self.discard(lane)
        self.trim()
        return None

    def _compiled(self, content: Content) -> CompiledExecution:
        limits = Limits(**compile_limits(self._settings))
        return CompiledExecution(
            self._context, content.workload, modules=content.modules, limits=limits, max_shapes=MAX_SHAPES
        )

    def _admit(self, content: Content) -> None:
        self._quarantine.check(content.digest, content.has_shaders)
        self._store.touch(content.digest)

    async def _add_first_slot(self, lane: Lane, child: Child | None, rehearse: bool) -> None:
        waits = 0
        while True:
            try:
                return await self.add_slot(lane, 1, child, rehearse=rehearse)
            except LimitExceededError:
                # The model's other shapes count against its limit too.
                if not self._trim_lanes(lane.entry, 0):
                    raise
            except OutOfDeviceMemoryError:
                log.warning("out of device memory; evicting", extra={"model": lane.entry.content.digest})
                if not (self._evict_oldest(spare=lane.entry) or self._trim_lanes(lane.entry, 0)):
                    if (waits := waits + 1) > _MEMORY_WAITS:
                        raise
                    await asyncio.sleep(_MEMORY_WAIT_SECONDS)  # for a busy model to become idle
            await asyncio.wrap_future(self._closer.submit(lambda: None))  # until the memory is really free

    def _build(self, lane: Lane, size: int, child: Child | None, rehearse: bool) -> Slot:
        content, start = lane.entry.content, time.monotonic()
        if size not in lane.free:
            content.verify()
        if child and (lane.shapes, size) not in content.built:
            child.build(content, size, lane.shapes)
        slot = Slot(self._context, lane.entry.compiled, size, lane.shapes)
        content.remember_built(lane.shapes, size)
        slot.build_seconds = time.monotonic() - start
        if rehearse and not content.has_shaders:  # zeros may not be a valid input for a shader
            lane.single_seconds = min(lane.single_seconds, slot.rehearse(self._settings.max_run_seconds))
        return slot

    def _is_full(self) -> bool:
        return self.bytes > self.limit or len(self.entries) > self._settings.max_loaded_models

    def _evict_oldest(self, spare: Entry) -> bool:
        idle = [entry for entry in self.entries.values() if entry is not spare and not entry.busy]
        if idle:
            self._metrics.cache_evictions += 1
            self._evict(min(idle, key=_last_used))
        return bool(idle)

    def _evict(self, entry: Entry) -> None:
        log.debug("evicted", extra={"model": entry.content.digest, "bytes": entry.bytes})
        self._close(entry, list(entry.lanes.values()))

    def _trim_lanes(self, entry: Entry, keep: int) -> bool:
        idle = sorted(
            (lane for lane in entry.lanes.values() if not lane.busy), key=lambda lane: -lane.last_used
        )
        self._close(entry, idle[keep:])
        return len(idle) > keep

    def _close(self, entry: Entry, lanes: list[Lane]) -> None:
        for lane in lanes:
            lane.closed = True
            del entry.lanes[lane.key]
            for slot in lane.slots:
                entry.bytes -= slot.execution.device_bytes
                self._closer.submit(slot.close)
            lane.slots.clear()
            lane.free.clear()
        if not entry.lanes:
            del self.entries[entry.key]
            self._closer.submit(entry.compiled.close)


def _last_used(entry: Entry) -> float:
    return max(lane.last_used for lane in entry.lanes.values())
