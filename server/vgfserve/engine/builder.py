"""Builds queues' slots in threads, or first in a compile worker where that is safer or kinder to others."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, AsyncExitStack, asynccontextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import TypeVar

from vgfserve.engine.batch import Rehearsal
from vgfserve.engine.batch_queue import BatchQueue, Feedback
from vgfserve.engine.build_turns import BUILDS_AT_ONCE, BuildTurns
from vgfserve.engine.cache import Cache
from vgfserve.engine.code_generation import would_stall_device
from vgfserve.engine.compile_worker import CompileWorker, CompileWorkers, compile_limits
from vgfserve.engine.device_queue import DeviceQueue
from vgfserve.engine.errors import translate
from vgfserve.engine.interruption import Interruption
from vgfserve.engine.loaded_model import LoadedModel
from vgfserve.engine.slot import Slot
from vgfserve.errors import DamagedError, ServiceError
from vgfserve.protocol.counts import COMPILE_SECONDS, Histogram
from vgfserve.protocol.settings import MIB, Settings
from vgfserve.protocol.tensors import Shapes
from vgfserve.runtime import Context, LimitExceededError, OutOfDeviceMemoryError, hosting
from vgfserve.signatures import Shape
from vgfserve.store.store import StoreReader

log = logging.getLogger(__name__)

_Result = TypeVar("_Result")

_MEMORY_WAITS, _MEMORY_WAIT_SECONDS = 10, 0.1


@dataclass
class _Check:
    """A model's check under way. Callers share it, so one that tries again does not start afresh."""

    task: asyncio.Task[ServiceError | None]
    callers: int = 0


class Builder:
    def __init__(
        self,
        context: Context,
        store: StoreReader,
        settings: Settings,
        cache: Cache,
        device: DeviceQueue,
        built: Callable[[BatchQueue, ServiceError | None], None],
    ) -> None:
        """`built` hears of each slot that a queue gains, and of each queue that cannot get its first."""
        self.hits = 0
        self.misses = 0
        self.compile_seconds = Histogram(COMPILE_SECONDS)
        self._context = context
        self._store = store
        self._limits = compile_limits(settings)
        self._cache = cache
        self._device = device
        self._built = built
        self._workers = CompileWorkers(context, settings)
        self._threads = ThreadPoolExecutor(BUILDS_AT_ONCE + 1, "vgf-build")  # one more for batch sizes
        self._readers = ThreadPoolExecutor(thread_name_prefix="vgf-read")  # for what must not wait for builds
        self._turns = BuildTurns()
        self._checks: dict[LoadedModel, _Check] = {}
        self._lent_to_profile = asyncio.Lock()  # held while a timed slot has memory

    def queue_for(
        self,
        model: LoadedModel,
        method: str,
        shapes: Shapes,
        feedback: Feedback | None = None,
        *,
        rehearse: bool = False,
    ) -> BatchQueue:
        """A new queue starts building. The caller must push on it or hold it at once."""
        shared = model.shared
        if not feedback and (
            queue := shared.get((method, shapes)) or shared.get((model.queue_name(method), shapes))
        ):
            self.hits += 1
            return queue
        self.misses += 1
        queue = BatchQueue(model, model.queue_name(method), shapes, feedback)
        model.add_queue(queue)
        queue.holds += 1
        queue.built = asyncio.create_task(self._build_first(queue, rehearse))
        return queue

    async def add_slot(
        self,
        queue: BatchQueue,
        size: int,
        worker: CompileWorker | None,
        *,
        rehearse: bool,
        interruption: Interruption | None = None,
    ) -> None:
        """The caller holds the queue. With a worker, the compiling is done there."""
        model, files = queue.model, queue.model.files
        slot = await self._build_slot(queue, size, worker, interruption or Interruption())
        # With no scratch slot, a rehearsal takes a whole slab, which a size that has run before is not worth.
        if slot.traits.uses_state and slot.traits.largest_batch == 1 and queue.has_size(size):
            rehearse = False
        if rehearse and not files.has_shaders:  # zeros may not be a valid input for a shader
            await self._rehearse(queue, slot)
        if not queue.has_size(size):
            self.compile_seconds.observe(slot.build_seconds)
        queue.add_slot(slot)
        model.note_build(queue, size)
        self._built(queue, None)
        self._cache.trim()

    @asynccontextmanager
    async def timed_slot(
        self, queue: BatchQueue, size: int, is_awaited: Callable[[], bool]
    ) -> AsyncIterator[Slot]:
        """A slot that times its steps, and serves no request. The caller holds the queue.

        Nothing is evicted for it, and a build that finds no memory meanwhile waits for it to go.
        """
        model, slots = queue.model, list[Slot]()

        async def free() -> None:
            while slots:
                await asyncio.to_thread(slots.pop().close)
            if not queue.has_size(size):
                shapes = dict(queue.shapes) or None
                await asyncio.to_thread(hosting.forget_variant, model.compiled, queue.method, size, shapes)

        async def attempt(interruption: Interruption) -> None:
            # Only once it has a turn, or the builds that wait for its memory could hold all the turns.
            async with AsyncExitStack() as building:
                await building.enter_async_context(self._lent_to_profile)
                building.push_async_callback(free)  # a build that fails may leave its plan too
                with self._worker_for(model) as worker:
                    slots.append(await self._build_slot(queue, size, worker, interruption, profile=True))
                stack.push_async_exit(building.pop_all())

        async with AsyncExitStack() as stack:
            await self._turns.run(model, is_awaited, attempt)
            yield slots[0]

    async def check_without_shapes(self, model: LoadedModel) -> None:
        """For a dynamic model, which cannot be built yet. The caller holds it."""
        files, compiled = model.files, model.compiled

        def check(interruption: Interruption) -> None:
            if self._reaches_driver(model):
                with self._workers.borrow() as worker:
                    worker.check_without_shapes(files, interruption)
            else:
                hosting.check_without_shapes(compiled)

        await self._check(model, check)

    async def check_methods(self, model: LoadedModel) -> None:
        """Refuses a whole program with all that is unsupported in it. The caller holds the model."""
        workload, backend = model.files.workload, self._context.backend
        await self._check(model, lambda _: hosting.check_methods(workload, backend, self._limits))

    async def open_state(self, model: LoadedModel) -> hosting.StateSlot | None:
        """A slot for one sequence, or None if the model has no state. The caller holds the model."""
        if not model.files.workload.state:
            return None
        open_slot, waits = partial(hosting.open_slot, model.compiled), count()
        while True:
            try:
                state = await self._read_files(model, open_slot, self._readers)
            except LimitExceededError:
                if not await self._wait_for_profile():
                    raise
            except OutOfDeviceMemoryError:
                if not await self.make_room(model, waits):
                    raise
            else:
                self._cache.trim()
                return state

    async def output_shapes(self, model: LoadedModel, method: str, shapes: Shapes) -> Mapping[str, Shape]:
        """The caller holds the model. It takes no turn, since it is brief beside a build."""
        infer = partial(model.compiled.output_shapes, dict(shapes), method=method)
        return dict(await self._read_files(model, infer, self._readers))

    async def verify(self, model: LoadedModel) -> None:
        """The caller holds the model."""
        await self._read_files(model, lambda: None, self._readers)

    async def make_room(self, model: LoadedModel, waits: Iterator[int]) -> bool:
        """After the device has run out of memory. False once it is not worth trying again."""
        if await self._wait_for_profile():
            return True
        cache = self._cache
        log.warning("out of device memory; evicting", extra={"model": model.digest})
        if not (cache.evict_oldest(spare=model) or cache.evict_shapes(model, keep=0)):
            if next(waits) >= _MEMORY_WAITS:
                return False
            await asyncio.sleep(_MEMORY_WAIT_SECONDS)  # for a busy model to become idle
        await cache.freed()
        return True

    async def _wait_for_profile(self) -> bool:
        """Whether one had memory, which is now free."""
        if not self._lent_to_profile.locked():
            return False
        async with self._lent_to_profile:
            return True

    async def _check(self, model: LoadedModel, check: Callable[[Interruption], None]) -> None:
        """A model has only one kind of check. Like a build, it may go on after its callers have left."""
        if model not in self._checks:
            model.holds += 1
            self._checks[model] = _Check(asyncio.create_task(self._run_check(model, check)))
        shared = self._checks[model]
        shared.callers += 1
        try:
            if failure := await asyncio.shield(shared.task):
                raise failure
        finally:
            shared.callers -= 1

    async def _run_check(
        self, model: LoadedModel, check: Callable[[Interruption], None]
    ) -> ServiceError | None:
        async def attempt(interruption: Interruption) -> None:
            work = partial(check, interruption)
            await self._read_files(model, partial(interruption.run, work), self._threads)

        try:
            await self._turns.run(model, lambda: self._checks[model].callers > 0, attempt)
        except Exception as error:
            return translate(error)
        finally:
            del self._checks[model]
            self._cache.release(model)
        return None

    async def _build_first(self, queue: BatchQueue, rehearse: bool) -> ServiceError | None:
        model = queue.model

        def is_awaited() -> bool:
            return bool(queue.jobs) or queue.holds > 1  # one hold is this build's own

        async def attempt(interruption: Interruption) -> None:
            await asyncio.to_thread(self._admit, model.digest, model.files.has_shaders)
            with self._worker_for(model) as worker:
                await self._add_first_slot(queue, worker, rehearse, interruption)

        try:
            if failure := await model.opened:
                raise failure
            await self._turns.run(model, is_awaited, attempt)
        except Exception as error:
            # Removed first, so that a request made on hearing of this starts a new build.
            with self._cache.holding(model):
                model.remove_queue(queue)
                self._built(queue, failure := translate(error))
            return failure
        finally:
            self._cache.release(queue)
        return None

    def _admit(self, digest: str, has_shaders: bool) -> None:
        self._store.quarantine.check(digest, has_shaders)
        self._store.manifests.touch(digest)

    def _worker_for(self, model: LoadedModel) -> AbstractContextManager[CompileWorker | None]:
        needs_worker = self._reaches_driver(model) or self._would_disturb(model)
        return self._workers.borrow() if needs_worker else nullcontext()

    def _reaches_driver(self, model: LoadedModel) -> bool:
        """Whether a client's own code goes to a compiler that could crash, or the model is a suspect."""
        is_suspect = model.digest in self._device.isolated
        return model.files.has_shaders or self._context.backend == "data-graph" or is_suspect

    def _would_disturb(self, model: LoadedModel) -> bool:
        """Compiling a large model here would hold the GIL against the requests of others."""
        return model.files.size > MIB and any(
            queue.flying_rows for other in self._cache.resident for queue in other.queues
        )

    async def _add_first_slot(
        self, queue: BatchQueue, worker: CompileWorker | None, rehearse: bool, interruption: Interruption
    ) -> None:
        cache, model, waits = self._cache, queue.model, count()
        while True:
            try:
                return await self.add_slot(queue, 1, worker, rehearse=rehearse, interruption=interruption)
            except LimitExceededError:
                # The model's other shapes and methods count against its limit too.
                if not (await self._wait_for_profile() or cache.evict_shapes(model, keep=0)):
                    raise
                await cache.freed()
            except OutOfDeviceMemoryError:
                if not await self.make_room(model, waits):
                    raise

    async def _build_slot(
        self,
        queue: BatchQueue,
        size: int,
        worker: CompileWorker | None,
        interruption: Interruption,
        *,
        profile: bool = False,
    ) -> Slot:
        model, method, shapes = queue.model, queue.method, queue.shapes
        files, compiled = model.files, model.compiled
        is_new = not model.was_built(queue, size)
        slot_plan = partial(compiled.compile, size, dict(shapes) or None, method=method)

        def build() -> Slot:
            start = time.monotonic()
            if is_new and worker:
                worker.build(files, method, size, shapes, interruption)
            with interruption.compiling_here():
                slot = Slot(compiled, method, size, shapes, profile=profile)
            try:
                # Only now is the code's size known. A run in a worker fills the driver's disk cache.
                if is_new and not worker and self._context.info.is_cpu and would_stall_device(slot_plan()):
                    with self._workers.borrow() as borrowed:
                        borrowed.build(files, method, size, shapes, interruption)
            except BaseException:
                slot.close()
                raise
            slot.build_seconds = time.monotonic() - start
            return slot

        return await self._read_files(model, partial(interruption.run, build), self._threads)

    async def _rehearse(self, queue: BatchQueue, slot: Slot) -> None:
        rehearsal = Rehearsal(queue, slot)
        self._device.run(rehearsal)
        await rehearsal.done.wait()
        if rehearsal.error:
            await asyncio.to_thread(slot.close)
            raise rehearsal.error

    async def _read_files(
        self, model: LoadedModel, read: Callable[[], _Result], threads: ThreadPoolExecutor
    ) -> _Result:
        """Runs, in a thread, something that reads a model's mapped file."""
        files = model.files

        def verify_and_read() -> _Result:
            files.verify()
            try:
                return read()
            finally:
                files.release_pages()

        try:
            with self._cache.building.of(model.digest):
                return await self._holding_until_done(model, threads.submit(verify_and_read))
        except DamagedError:
            self._cache.drain(model)
            raise
        except Exception as error:
            self._device.check(error)
            raise

    def _holding_until_done(self, model: LoadedModel, work: Future[_Result]) -> Awaitable[_Result]:
        """A thread goes on after its caller is cancelled, and the files must not close under it."""
        loop = asyncio.get_running_loop()
        model.holds += 1
        work.add_done_callback(lambda _: loop.call_soon_threadsafe(self._cache.release, model))
        return asyncio.wrap_future(work)
