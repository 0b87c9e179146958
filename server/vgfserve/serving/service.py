"""What the RPC servicers call. Everything here belongs to the event loop."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from vgfserve.runtime import Context, WorkloadError
from vgfserve.serving.catalog import Catalog
from vgfserve.serving.content import Tensor, read_push_constants
from vgfserve.serving.errors import InvalidRequestError, LimitError, ServingError, UnavailableError
from vgfserve.serving.metrics import Metrics
from vgfserve.serving.model import Model
from vgfserve.serving.quarantine import Quarantine
from vgfserve.serving.request import Request
from vgfserve.serving.scheduler import Scheduler
from vgfserve.serving.settings import Settings
from vgfserve.serving.store import Store
from vgfserve.serving.upload import File

log = logging.getLogger(__name__)


class Service:
    def __init__(self, context: Context, settings: Settings) -> None:
        self.context = context
        self.settings = settings
        self.metrics = Metrics()
        self.store = Store(settings.store, settings.max_store_bytes)
        self._quarantine = Quarantine(settings.store)
        self.scheduler = Scheduler(context, self.store, self._quarantine, settings, self.metrics, self.drain)
        self.catalog = Catalog(self.store, self._quarantine, self.scheduler, settings, self.metrics)
        self.lookup = self.catalog.registry.routes.get
        self.delete = self.catalog.delete
        self.load = self.catalog.load
        self.unload = self.catalog.unload
        self.started = asyncio.Event()  # the model folder has been loaded
        self.stopping = asyncio.Event()
        self._on_drain: dict[object, Callable[[], object]] = {}
        self._uploads = 0
        self._chores = [
            asyncio.create_task(self._repeat(self._scan_folder)),
            asyncio.create_task(self._repeat(self._tidy)),
        ]

    @property
    def live(self) -> bool:
        return not self.scheduler.fault

    @property
    def ready(self) -> bool:
        return self.started.is_set() and not self.stopping.is_set()

    @property
    def has_work(self) -> bool:
        """Whether a drain has anything left to wait for."""
        return bool(self.scheduler.quota.used or self._uploads)

    @property
    def stream_count(self) -> int:
        return len(self._on_drain)

    @property
    def problems(self) -> dict[str, str]:
        folder = self.catalog.folder
        return {name: reason for (name, _), reason in folder.problems.items()} if folder else {}

    def check_running(self) -> None:
        if self.stopping.is_set():
            raise UnavailableError(self.scheduler.fault or "the server is shutting down")

    async def resolve(self, reference: str) -> Model:
        """Try `lookup` first, which needs no await for a reference in use."""
        await self.started.wait()
        return self.lookup(reference) or await self.catalog.registry.resolve(reference)

    async def models(self) -> list[Model]:
        await self.started.wait()
        return (await self.catalog.listing())[0]

    async def versions(self, name: str) -> list[int]:
        return [record.version for record in await asyncio.to_thread(self.catalog.registry.versions, name)]

    def is_unloaded(self, name: str) -> bool:
        return name in self.catalog.registry.unloaded

    def batches(self, model: Model) -> bool:
        """Whether requests for the model share dispatches."""
        return self.settings.max_batch_size > 1 and self.scheduler.cache.is_batchable(model.content)

    async def upload_bytes(self, data: bytes, name: str, version: int | None = None) -> Model:
        with self.catalog.start_upload(File(len(data)), name=name) as upload:
            await upload.begin()
            await upload.write(data)
            return await self.catalog.finish_upload(upload, name, version or 0)

    def submit(
        self,
        model: Model,
        tensors: Sequence[Tensor],
        done: Callable[[Request], None],
        *,
        request_id: str = "",
        timeout: float | None = None,
        push_constants: Mapping[str, bytes] | None = None,
        outputs: Sequence[str] = (),
    ) -> Request:
        """Never raises: `done` gets the outcome, perhaps before this returns."""
        request = Request(model, done, request_id, time.monotonic())
        try:
            self.check_running()
            content = model.content
            headers = tuple([tensor[:3] for tensor in tensors])
            request.layout = layout = content.layout(headers, tuple(outputs), self.settings)
            for (name, dtype, shape, data), (_, row_bytes) in zip(tensors, layout.inputs, strict=True):
                if len(data) != row_bytes * layout.rows:
                    raise InvalidRequestError(
                        f"input {name!r} is {dtype}{list(shape)}: "
                        f"expected {row_bytes * layout.rows} bytes, got {len(data)}"
                    )
            request.data = [memoryview(tensor.data) for tensor in tensors]
            if push_constants or content.takes_push_constants:
                request.push_constants = read_push_constants(content.workload, push_constants or {})
            if timeout is not None:
                request.deadline = request.arrived + timeout
            self.scheduler.submit(request)
        except (ServingError, WorkloadError) as error:
            request.finished, request.error = True, error
            self.reject(model, error, request_id)
            done(request)
        return request

    async def infer(self, model: Model, tensors: Sequence[Tensor], **options: Any) -> Sequence[Tensor]:
        """`submit`, awaited. Cancelling the caller withdraws the request."""
        finished = asyncio.Event()
        request = self.submit(model, tensors, lambda _: finished.set(), **options)
        try:
            await finished.wait()
        finally:
            request.cancel()
        if request.error:
            raise request.error
        return request.outputs

    def reject(self, model: Model | None, error: BaseException, request_id: object = "") -> None:
        """Counts and logs a request that never reached the scheduler."""
        self.scheduler.outcomes.failed(model, error, request_id, time.monotonic())

    @contextmanager
    def stream_slot(self, on_drain: Callable[[], object] = lambda: None) -> Iterator[None]:
        """Held while a streaming call lasts. `on_drain` tells it to answer what it has, and end."""
        self.check_running()
        if len(self._on_drain) >= self.settings.max_streams:
            raise LimitError(f"the limit on open streams is {self.settings.max_streams} (--max-streams)")
        token = object()
        self._on_drain[token] = on_drain
        try:
            yield
        finally:
            del self._on_drain[token]

    @contextmanager
    def upload_slot(self) -> Iterator[None]:
        """Held while an upload lasts. It counts as a stream, but a drain lets it finish."""
        with self.stream_slot():
            self._uploads += 1
            try:
                yield
            finally:
                self._uploads -= 1

    def drain(self) -> None:
        """Takes no more work; what was taken goes on."""
        self.stopping.set()
        self.scheduler.growth.stop()
        for on_drain in list(self._on_drain.values()):
            on_drain()

    def close(self) -> None:
        """Call before the process exits, which frees the rest. A hung device could not be waited for."""
        for chore in self._chores:
            chore.cancel()
        self.scheduler.cache.stop()

    async def _repeat(self, chore: Callable[[], Awaitable[None]]) -> None:
        last_problem = ""
        while True:
            try:
                await chore()
                last_problem = ""
            except Exception as error:
                if str(error) != last_problem:
                    last_problem = str(error)
                    expected = isinstance(error, OSError)
                    log.error(
                        "cannot check for changes", extra={"error": last_problem}, exc_info=not expected
                    )
            await asyncio.sleep(self.settings.poll_seconds)

    async def _scan_folder(self) -> None:
        try:
            if self.catalog.folder:
                await self.catalog.folder.scan()
        finally:
            self.started.set()

    async def _tidy(self) -> None:
        cache = self.scheduler.cache
        await self.catalog.registry.refresh()
        # Another replica's device may have hung on a model that is loaded here.
        suspects = await asyncio.to_thread(self._quarantine.suspects)
        for content in [entry.content for digest, entry in cache.entries.items() if digest in suspects]:
            if await asyncio.to_thread(self._quarantine.holds, content.digest, content.has_shaders):
                cache.retire(content.digest)
        cache.trim()
        await asyncio.to_thread(cache.end_idle_child)
        await asyncio.to_thread(self.scheduler.child.end_if_idle)
