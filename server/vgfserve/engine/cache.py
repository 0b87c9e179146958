"""The engine's models: opens each once, and decides what leaves the device and when."""

import asyncio
import logging
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from vgfserve.engine.batch_queue import BatchQueue
from vgfserve.engine.compile_worker import compile_limits, session_options
from vgfserve.engine.errors import translate
from vgfserve.engine.loaded_model import LoadedModel, State
from vgfserve.engine.model_files import ModelFiles
from vgfserve.errors import ServiceError
from vgfserve.protocol.board import Activity
from vgfserve.protocol.engine import StagedFiles
from vgfserve.protocol.settings import GIB, Settings
from vgfserve.runtime import CompiledExecution, Context
from vgfserve.store.store import StoreReader

log = logging.getLogger(__name__)

MAX_SHAPES = 8  # idle sets of input shapes kept for one dynamic model
_MAX_OPEN = 128  # models with nothing on the device; each takes two file descriptors


class Cache:
    def __init__(self, context: Context, store: StoreReader, settings: Settings, building: Activity) -> None:
        self.building = building
        default = 2 * GIB if context.info.is_cpu else context.info.memory_bytes * 3 // 4
        self.limit = default if settings.cache_bytes is None else settings.cache_bytes
        self.evictions = 0
        self.models: dict[str, LoadedModel] = {}  # those that take requests, the last to be opened last
        self._draining: set[LoadedModel] = set()
        self._is_over_limit = False  # and all that could be evicted was busy
        self._context = context
        self._store = store
        self._settings = settings
        self._freeing = ThreadPoolExecutor(1, "vgf-free")

    @property
    def resident(self) -> list[LoadedModel]:
        """The models that have something on the device, or soon will."""
        return [model for model in (*self.models.values(), *self._draining) if model.queues]

    @property
    def bytes(self) -> int:
        return sum(model.device_bytes for model in (*self.models.values(), *self._draining))

    def open(self, digest: str, staged: StagedFiles | None = None) -> LoadedModel:
        """The caller must hold the model, or queue on it, at once."""
        model = self.models.pop(digest, None)
        if model is None:
            self._close_unused()
            model = LoadedModel(digest, self._compile, self._freeing.submit)
            model.holds += 1
            model.opened = asyncio.create_task(self._read(model, staged))
        self.models[digest] = model
        return model

    def drain(self, model: LoadedModel) -> None:
        """Frees a model once it is idle. Its digest gets a new one meanwhile, if it is asked for."""
        if self.models.get(model.digest) is model:
            del self.models[model.digest]
            model.drain()
            self._draining.add(model)
            self._settle(model)

    @contextmanager
    def holding(self, held: LoadedModel | BatchQueue) -> Iterator[None]:
        held.holds += 1
        try:
            yield
        finally:
            self.release(held)

    def release(self, held: LoadedModel | BatchQueue) -> None:
        held.holds -= 1
        if isinstance(held, BatchQueue):
            self.settle(held)
        else:
            self._settle(held)

    def settle(self, queue: BatchQueue) -> None:
        """Call when a queue may have become idle. Follows every batch, so it is brief unless it frees."""
        model = queue.model
        if queue.busy or queue not in model.queues:
            return
        if queue.feedback:
            model.remove_queue(queue)  # its stream has ended
        elif queue.shapes and len(model.shared) > MAX_SHAPES:
            self.evict_shapes(model, keep=MAX_SHAPES)
        self._settle(model)

    def trim(self) -> None:
        """Call when a model has grown."""
        # The newest stays even if it is too large alone, or it would be loaded anew for every request.
        while (is_over := self._needs_room()) and self.evict_oldest(spare=max(self.resident, key=_last_used)):
            pass
        self._is_over_limit = is_over

    def evict_oldest(self, spare: LoadedModel) -> bool:
        idle = [model for model in self.resident if model is not spare and not model.busy]
        if idle:
            oldest = min(idle, key=_last_used)
            log.debug("evicted", extra={"model": oldest.digest, "bytes": oldest.device_bytes})
            self.evictions += 1
            oldest.evict()
        return bool(idle)

    def evict_shapes(self, model: LoadedModel, keep: int) -> bool:
        idle = sorted((queue for queue in model.shared.values() if not queue.busy), key=_last_used)[::-1]
        for queue in idle[keep:]:
            model.remove_queue(queue)
        return len(idle) > keep

    async def freed(self) -> None:
        """Returns once the memory of all that was evicted is really free."""
        await asyncio.wrap_future(self._freeing.submit(lambda: None))

    def _settle(self, model: LoadedModel) -> None:
        if model.state is State.DRAINING:
            if not model.busy:
                self._draining.remove(model)
                model.close()
        elif not model.queues:
            if not model.holds:
                model.evict()
                self._close_unused()
        elif self._is_over_limit and not model.busy:
            self.trim()

    def _needs_room(self) -> bool:
        count = len(self.resident)
        return count > 1 and (self.bytes > self.limit or count > self._settings.max_loaded_models)

    def _close_unused(self) -> None:
        unused = [model for model in self.models.values() if model.state is State.OPEN and not model.busy]
        for model in unused[:-_MAX_OPEN]:
            self.drain(model)

    async def _read(self, model: LoadedModel, staged: StagedFiles | None) -> ServiceError | None:
        try:
            with self.building.of(model.digest):
                model.set_files(await asyncio.to_thread(ModelFiles, self._store, model.digest, staged))
        except Exception as error:
            self.drain(model)
            return translate(error)
        finally:
            self.release(model)
        return None

    def _compile(self, files: ModelFiles) -> CompiledExecution:
        limits, options = compile_limits(self._settings), session_options(self._settings)
        return CompiledExecution(self._context, files.workload, files.modules, limits, MAX_SHAPES, options)


def _last_used(used: LoadedModel | BatchQueue) -> float:
    return used.last_used
