"""The `Engine` of the protocol, on one Vulkan context."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, closing, suppress
from dataclasses import dataclass

from vgfserve.engine.batch_queue import BatchQueue, Feedback
from vgfserve.engine.batch_size_builder import BatchSizeBuilder
from vgfserve.engine.builder import Builder
from vgfserve.engine.cache import Cache
from vgfserve.engine.device_queue import DeviceQueue
from vgfserve.engine.errors import translating
from vgfserve.engine.loaded_model import LoadedModel
from vgfserve.engine.model_files import ModelFiles
from vgfserve.engine.scheduler import Scheduler
from vgfserve.errors import (
    DeviceFaultError,
    ExpiredError,
    InvalidRequestError,
    NotFoundError,
    ServiceError,
    UnavailableError,
)
from vgfserve.protocol.engine import Device, EngineStatus, Observer, StagedFiles, Warmup
from vgfserve.protocol.models import FORWARD, RUN, Description
from vgfserve.protocol.requests import Request, Result
from vgfserve.protocol.settings import Settings
from vgfserve.protocol.tensors import Shapes
from vgfserve.runtime import Context, DeviceTimeoutError
from vgfserve.store.store import Store

log = logging.getLogger(__name__)

_GPU_PADDING = 4  # spare rows cost a GPU little, and a CPU their full price


@dataclass
class _Sequence:
    """It has a queue of its own with a single slot, so its requests run one at a time and in order."""

    model: LoadedModel
    feedback: Feedback
    queue: BatchQueue | None = None  # made at the first request, which gives the shapes


class VulkanEngine:
    def __init__(self, context: Context, settings: Settings, store: Store, observer: Observer) -> None:
        info = context.info
        self.device = Device(
            info.name,
            info.kind,
            info.driver,
            info.api_version,
            info.memory_bytes,
            info.cooperative_matrix,
            context.backend,
        )
        self._context = context
        self._settings = settings
        self._store = store
        self._observer = observer
        self._fault: str | None = None
        self._suspect = ""  # the digest of the model that was running at the fault
        self._sequences: dict[int, _Sequence] = {}
        device = DeviceQueue(settings.max_run_seconds, self._lose_device)
        self._cache = Cache(context, store, settings)
        padding = 1 if info.is_cpu else _GPU_PADDING
        self._scheduler = Scheduler(device, observer, padding, self._crowded, self._cache.settle)
        self._builder = Builder(context, store, settings, self._cache, device, self._scheduler.built)
        self._batch_sizes = BatchSizeBuilder(context, settings, self._cache, self._builder)

    def deliver_to(self, receive: Callable[[Result], None]) -> None:
        self._scheduler.deliver = receive

    async def describe(self, digest: str) -> Description:
        def read() -> Description:
            with closing(ModelFiles(self._store, digest)) as files:
                return self._describe(files)

        with translating():
            return await asyncio.to_thread(read)

    async def load(
        self, digest: str, staged: StagedFiles | None = None, warmup: Warmup | None = None
    ) -> Description:
        if digest in self._cache.models:
            # A copy that is damaged or unreadable drains, and the files are then read anew.
            with suppress(ServiceError):
                async with self._using(digest) as model:
                    await self._builder.verify(model)
        async with self._using(digest, staged) as model:
            if warmup:
                await self._warm(model, warmup)
            return self._describe(model.files)

    def expect_traffic(self, digest: str) -> None:
        if model := self._cache.models.get(digest):
            for queue in model.shared.values():
                self._batch_sizes.want(queue)

    def unload(self, digest: str) -> None:
        if model := self._cache.models.get(digest):
            self._cache.drain(model)

    async def output_sizes(self, digest: str, method: str, shapes: Shapes) -> Mapping[str, int]:
        _check_method(method)
        async with self._using(digest) as model:
            return await self._builder.output_sizes(model, shapes)

    def submit(self, request: Request) -> None:
        try:
            if self._fault:
                raise UnavailableError(self._fault)
            _check_method(request.method)
            if request.sequence:
                queue = self._queue_of_sequence(request)
            else:
                queue = self._builder.queue_for(self._cache.open(request.model.digest), request.layout.shapes)
        except ServiceError as error:
            self._scheduler.deliver(Result(request.ticket, error.with_traceback(None)))
        else:
            self._scheduler.submit(request, queue)

    def cancel(self, ticket: int) -> None:
        self._scheduler.cancel(ticket)

    async def open_sequence(self, sequence: int, digest: str) -> None:
        raise NotImplementedError

    def open_feedback(self, sequence: int, digest: str, feedback: Mapping[str, str]) -> None:
        model = self._cache.open(digest)
        model.holds += 1
        self.close_sequence(sequence)
        self._sequences[sequence] = _Sequence(model, Feedback(dict(feedback)))

    def close_sequence(self, sequence: int) -> None:
        if closed := self._sequences.pop(sequence, None):
            if closed.queue:
                self._cache.release(closed.queue)
            self._cache.release(closed.model)

    async def status(self) -> EngineStatus:
        cache, builder = self._cache, self._builder
        return EngineStatus(
            open_models=frozenset(cache.models),
            queue_depth=self._scheduler.depth,
            cache_models=len(cache.resident),
            cache_bytes=cache.bytes,
            cache_limit_bytes=cache.limit,
            cache_hits=builder.hits,
            cache_misses=builder.misses,
            cache_evictions=cache.evictions,
            compile_seconds=builder.compile_seconds.copy(),
            memory_used=self._context.memory_used,
            sequences_open=0,
            sequences_started=0,
            sequences_ended={},
        )

    def drain(self) -> None:
        self._batch_sizes.stop()

    def close(self) -> None:
        self._batch_sizes.stop()
        self._builder.close()

    def _describe(self, files: ModelFiles) -> Description:
        return files.describe(self._context.backend, self._settings.max_batch_size)

    def _crowded(self, queue: BatchQueue) -> None:
        self._batch_sizes.want(queue)

    @asynccontextmanager
    async def _using(self, digest: str, staged: StagedFiles | None = None) -> AsyncIterator[LoadedModel]:
        model = self._cache.open(digest, staged)
        try:
            with translating(), self._cache.holding(model):
                if failure := await asyncio.shield(model.opened):
                    raise failure
                yield model
        except DeviceFaultError:
            if self._fault:
                raise self._blame(digest, self._fault) from None
            raise

    async def _warm(self, model: LoadedModel, warmup: Warmup) -> None:
        dynamic = model.files.workload.dynamic
        if dynamic:
            await self._builder.check_without_shapes(model)
        old = self._cache.models.get(warmup.replaces)
        old_shapes = [shapes for shapes in old.shared if shapes] if old else []
        failures = []
        for shapes in old_shapes if dynamic else [()]:
            queue = self._builder.queue_for(model, shapes, rehearse=warmup.rehearse)
            with self._cache.holding(queue):
                failure = await asyncio.shield(queue.built)
                if failure and (self._fault or not dynamic):  # the old shapes need not suit the new version
                    raise failure
                failures.append(failure)
                if warmup.batch_size > 1:
                    self._batch_sizes.want(queue)
                    await self._batch_sizes.reach(queue, warmup.batch_size)
        if all(failures):
            # A version may change its shapes, but one that takes the old ones and builds at none is broken.
            for failure in failures:
                if failure and not isinstance(failure, InvalidRequestError | ExpiredError):
                    raise failure
        if warmup.replaces != model.digest:
            self._batch_sizes.forget(warmup.replaces)

    def _queue_of_sequence(self, request: Request) -> BatchQueue:
        sequence, shapes = self._sequences.get(request.sequence), request.layout.shapes
        if sequence is None:
            raise NotFoundError(f"sequence {request.sequence} is not open")
        if sequence.queue not in sequence.model.queues:  # there was none, or it could not be built
            sequence.queue = self._builder.queue_for(sequence.model, shapes, sequence.feedback)
            sequence.queue.holds += 1
        if sequence.queue.shapes != shapes:
            raise InvalidRequestError(
                f"a stateful stream keeps its shapes: expected {dict(sequence.queue.shapes)}"
            )
        return sequence.queue

    def _lose_device(self, suspect: str, error: Exception) -> None:
        if self._fault:
            return
        if isinstance(error, DeviceTimeoutError):
            seconds = self._settings.max_run_seconds
            fault = f"the device hung: a batch ran for longer than {seconds:g} s (--max-run-seconds)"
        else:
            fault = f"the device was lost: {error}"
        self._fault, self._suspect = fault, suspect
        log.critical(fault, extra={"model": suspect})
        self._context.abandon()
        with suppress(OSError):
            self._store.quarantine.record(suspect)
        self._batch_sizes.stop()
        self._scheduler.fail_all(lambda request: self._blame(request.model.digest, fault))
        self._observer.device_lost(fault)

    def _blame(self, digest: str, fault: str) -> ServiceError:
        """Clients take other models to another replica, but the suspect might bring that one down too."""
        return DeviceFaultError(fault) if digest == self._suspect else UnavailableError(fault)


def _check_method(method: str) -> None:
    if method not in (RUN, FORWARD):
        raise InvalidRequestError(f"the model has no method {method[:80]!r}; it has {FORWARD!r}")
