"""Making a model ready before it takes traffic."""

import asyncio

from vgfserve.engine.batch_queue import BatchQueue
from vgfserve.engine.batch_size_builder import BatchSizeBuilder
from vgfserve.engine.builder import Builder
from vgfserve.engine.cache import Cache
from vgfserve.engine.loaded_model import LoadedModel
from vgfserve.errors import ExpiredError, InvalidRequestError, ServiceError
from vgfserve.protocol.engine import Warmup
from vgfserve.protocol.models import RUN
from vgfserve.protocol.tensors import Shapes


class Warmer:
    def __init__(self, cache: Cache, builder: Builder, batch_sizes: BatchSizeBuilder) -> None:
        self._cache = cache
        self._builder = builder
        self._batch_sizes = batch_sizes

    async def warm(self, model: LoadedModel, warmup: Warmup) -> None:
        """The caller holds the model."""
        old = self._cache.models.get(warmup.replaces)
        old_queues = list(old.shared.values()) if old else []
        if model.files.workload.dynamic:
            await self._builder.check_without_shapes(model)
            await self._try_shapes(model, [queue for queue in old_queues if queue.shapes], warmup)
        else:
            methods = [RUN]  # a program that `run` takes as a VGF has its own methods built once called
            if model.files.is_whole_program:
                await self._builder.check_methods(model)
                methods = [model.queue_name(name) for name in model.files.workload.methods]
            batched = {RUN, *(queue.method for queue in old_queues if queue.largest > 1)}
            for method in methods:
                wanted = warmup if method in batched else warmup._replace(batch_size=1)
                if failure := await self._build(model, method, (), wanted):
                    raise failure
        if warmup.replaces != model.digest:
            self._batch_sizes.forget(warmup.replaces)

    async def _try_shapes(self, model: LoadedModel, old_queues: list[BatchQueue], warmup: Warmup) -> None:
        failures = [await self._build(model, queue.method, queue.shapes, warmup) for queue in old_queues]
        if all(failures):
            # A version may change its shapes, but one that takes the old ones and builds at none is broken.
            for failure in failures:
                if failure and not isinstance(failure, InvalidRequestError | ExpiredError):
                    raise failure

    async def _build(
        self, model: LoadedModel, method: str, shapes: Shapes, warmup: Warmup
    ) -> ServiceError | None:
        queue = self._builder.queue_for(model, method, shapes, rehearse=warmup.rehearse)
        with self._cache.holding(queue):
            failure = await asyncio.shield(queue.built)
            if warmup.batch_size > 1 and not failure:
                self._batch_sizes.want(queue)
                await self._batch_sizes.reach(queue, warmup.batch_size)
        return failure
