"""The `Engine` of the protocol, on one Vulkan context."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import asynccontextmanager, closing, suppress
from dataclasses import dataclass

from vgfserve.engine.batch_queue import BatchQueue, Feedback
from vgfserve.engine.batch_size_builder import BatchSizeBuilder
from vgfserve.engine.builder import Builder
from vgfserve.engine.cache import Cache
from vgfserve.engine.compile_worker import session_options
from vgfserve.engine.device_queue import DeviceQueue
from vgfserve.engine.errors import translating
from vgfserve.engine.loaded_model import LoadedModel
from vgfserve.engine.model_files import ModelFiles
from vgfserve.engine.profile import Profiler
from vgfserve.engine.scheduler import Scheduler
from vgfserve.engine.sequences import Sequences
from vgfserve.engine.warmup import Warmer
from vgfserve.errors import InvalidRequestError, NotFoundError, ServiceError
from vgfserve.protocol.board import Activities, Tally
from vgfserve.protocol.engine import Device, EngineStatus, Observer, Profile, StagedFiles, Warmup
from vgfserve.protocol.models import RUN, Description
from vgfserve.protocol.requests import Request, Result
from vgfserve.protocol.settings import Settings
from vgfserve.protocol.tensors import Shapes
from vgfserve.runtime import Context, hosting
from vgfserve.signatures import Shape
from vgfserve.store.store import StoreReader

_GPU_PADDING = 4  # spare rows cost a GPU little, and a CPU their full price


@dataclass
class _Stream:
    """One with feedback. It has a queue of its own with a single slot, so its requests run in turn."""

    model: LoadedModel
    feedback: Feedback
    queue: BatchQueue | None = None  # made at the first request, which gives the shapes


class VulkanEngine:
    def __init__(
        self,
        context: Context,
        settings: Settings,
        store: StoreReader,
        observer: Observer,
        sequences: Tally,
        activities: Activities,
    ) -> None:
        info = context.info
        self.device = Device(
            info.name,
            info.kind,
            info.driver,
            info.api_version,
            info.memory_bytes,
            info.cooperative_matrix,
            context.backend,
            hosting.precision_on(context, session_options(settings)) or "",
            info.uuid,
        )
        self._context = context
        self._settings = settings
        self._store = store
        self._streams: dict[int, _Stream] = {}
        device = self._device_queue = DeviceQueue(
            settings, activities.running, observer.device_lost, generates_code_late=info.is_cpu
        )
        self._cache = Cache(context, store, settings, activities.building)
        padding = 1 if info.is_cpu else _GPU_PADDING
        self._scheduler = Scheduler(
            device, observer, padding, self._crowded, self._cache.settle, self._cache.trim, self._make_room
        )
        self._builder = Builder(context, store, settings, self._cache, device, self._scheduler.built)
        self._batch_sizes = BatchSizeBuilder(context, settings, self._cache, self._builder)
        self._warmer = Warmer(self._cache, self._builder, self._batch_sizes)
        self._profiler = Profiler(settings, self._cache, self._builder, device)
        self._sequences = Sequences(settings, sequences, self._cache, self._builder, self._scheduler)

    def deliver_to(self, receive: Callable[[Result], None]) -> None:
        self._scheduler.deliver = receive

    async def describe(self, digest: str) -> Description:
        def read() -> Description:
            with closing(ModelFiles(self._store, digest)) as files:
                return self._describe(files)

        with translating(), self._cache.building.of(digest):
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
                await self._warmer.warm(model, warmup)
            return self._describe(model.files)

    def expect_traffic(self, digest: str) -> None:
        if model := self._cache.models.get(digest):
            for queue in model.shared.values():
                # A sequence's calls follow one another, so only a crowd of them needs batches.
                if not queue.uses_state:
                    self._batch_sizes.want(queue)

    def unload(self, digest: str) -> None:
        if model := self._cache.models.get(digest):
            self._cache.drain(model)

    def isolate(self, digests: frozenset[str]) -> None:
        self._device_queue.isolated = digests

    async def output_shapes(self, digest: str, method: str, shapes: Shapes) -> Mapping[str, Shape]:
        async with self._using(digest) as model:
            return await self._builder.output_shapes(model, method, shapes)

    async def profile(self, digest: str, method: str, batch_size: int, shapes: Shapes) -> Profile:
        async with self._using(digest) as model:
            return await self._profiler.profile(model, method, batch_size, shapes)

    def submit(self, request: Request) -> None:
        try:
            if not request.sequence:
                model = self._cache.open(request.model.digest)
                queue = self._builder.queue_for(model, request.method, request.layout.shapes)
            elif sequence := self._sequences.get(request.sequence):
                sequence.submit(request)
                return
            else:
                queue = self._queue_of_stream(request)
        except ServiceError as error:
            self._scheduler.deliver(Result(request.ticket, error.with_traceback(None)))
        else:
            self._scheduler.submit(request, queue)

    def cancel(self, ticket: int) -> None:
        self._sequences.cancel(ticket)
        self._scheduler.cancel(ticket)

    async def open_sequence(self, sequence: int, digest: str) -> None:
        self.close_sequence(sequence)
        await self._sequences.open(sequence, digest)

    def open_feedback(self, sequence: int, digest: str, feedback: Mapping[str, str]) -> None:
        model = self._cache.open(digest)
        model.holds += 1
        self.close_sequence(sequence)
        self._streams[sequence] = _Stream(model, Feedback(dict(feedback)))

    def is_sequence_open(self, sequence: int) -> bool:
        return self._sequences.is_open(sequence)

    def close_sequence(self, sequence: int) -> None:
        self._sequences.close(sequence)
        if closed := self._streams.pop(sequence, None):
            if closed.queue:
                self._cache.release(closed.queue)
            self._cache.release(closed.model)

    async def status(self) -> EngineStatus:
        cache, builder = self._cache, self._builder
        depths, sizes = Counter[str](), Counter[str]()
        for model in cache.resident:
            depths[model.digest] += sum(len(queue.jobs) for queue in model.queues)
            sizes[model.digest] += model.device_bytes
        return EngineStatus(
            open_models=frozenset(cache.models),
            resident_models=frozenset(model.digest for model in cache.resident),
            queue_depth=self._scheduler.depth + len(self._sequences.waiting),
            cache_models=len(cache.resident),
            cache_bytes=cache.bytes,
            cache_limit_bytes=cache.limit,
            cache_hits=builder.hits,
            cache_misses=builder.misses,
            cache_evictions=cache.evictions,
            compile_seconds=builder.compile_seconds.copy(),
            memory_used=self._context.memory_used,
            sequences_open=self._sequences.open_count,
            sequences_started=self._sequences.started,
            sequences_ended=self._sequences.ended.copy(),
            model_queue_depths=depths,
            model_bytes=sizes,
        )

    def drain(self) -> None:
        self._batch_sizes.stop()

    def _describe(self, files: ModelFiles) -> Description:
        return files.describe(self.device, self._settings.max_batch_size)

    def _crowded(self, queue: BatchQueue) -> None:
        self._batch_sizes.want(queue)

    async def _make_room(self, model: LoadedModel, waits: Iterator[int]) -> bool:
        return await self._builder.make_room(model, waits)

    @asynccontextmanager
    async def _using(self, digest: str, staged: StagedFiles | None = None) -> AsyncIterator[LoadedModel]:
        model = self._cache.open(digest, staged)
        with translating(), self._cache.holding(model):
            if failure := await asyncio.shield(model.opened):
                raise failure
            yield model

    def _queue_of_stream(self, request: Request) -> BatchQueue:
        stream, shapes = self._streams.get(request.sequence), request.layout.shapes
        if stream is None:
            raise NotFoundError(f"sequence {request.sequence} is not open")
        if stream.queue not in stream.model.queues:  # there was none, or it could not be built
            stream.queue = self._builder.queue_for(stream.model, RUN, shapes, stream.feedback)
            stream.queue.holds += 1
        if stream.queue.shapes != shapes:
            raise InvalidRequestError(
                f"a stateful stream keeps its shapes: expected {dict(stream.queue.shapes)}"
            )
        return stream.queue
