"""Times each kernel of a method on zeros, in a slot of its own, one run at a time among the batches."""

import asyncio
import math
import time
from collections.abc import Callable

import numpy as np

from vgfserve.engine.batch import Rehearsal
from vgfserve.engine.batch_queue import BatchQueue
from vgfserve.engine.builder import Builder
from vgfserve.engine.cache import Cache
from vgfserve.engine.device_queue import DeviceQueue
from vgfserve.engine.errors import translate
from vgfserve.engine.loaded_model import LoadedModel
from vgfserve.engine.slot import Slot
from vgfserve.errors import ExpiredError, InvalidRequestError, LimitError, PreconditionError, ServiceError
from vgfserve.protocol.engine import KernelTime, Profile
from vgfserve.protocol.settings import Settings
from vgfserve.protocol.tensors import Shapes
from vgfserve.runtime import Plan

_WARM_UP_SECONDS = 0.2  # a GPU takes a moment to raise its clocks
_SECONDS, _MAX_RUNS = 1.0, 100


class _TimedRun(Rehearsal):
    """All its rows are padding, so they use no sequence's state."""

    step_seconds: tuple[float, ...] = ()
    whole_seconds = 0.0

    def collect(self) -> None:
        execution = self.slot.execution
        self.step_seconds, self.whole_seconds = execution.step_seconds, execution.gpu_seconds


class Profiler:
    def __init__(self, settings: Settings, cache: Cache, builder: Builder, device: DeviceQueue) -> None:
        self._settings = settings
        self._cache = cache
        self._builder = builder
        self._device = device
        self._turn = asyncio.Lock()
        self._tasks: set[asyncio.Task[Profile | ServiceError]] = set()

    async def profile(self, model: LoadedModel, method: str, size: int, shapes: Shapes) -> Profile:
        """The caller holds the model, which is loaded as it would be for one request."""
        if not 1 <= size <= self._settings.max_batch_size:
            raise InvalidRequestError(
                f"a profile's batch takes from 1 to {self._settings.max_batch_size} rows (--max-batch-size), "
                f"not {size}"
            )
        if model.files.has_shaders:
            raise PreconditionError(
                "a server does not profile a model that has shaders, since one might never end on made-up "
                "inputs and push constants; use `vgf-serve bench FILE --profile` on a machine of its own"
            )
        await self._turn.acquire()
        # A task of its own, since a slot must not be closed while a thread or the device has it.
        model.holds += 1
        has_left = asyncio.Event()
        task = asyncio.create_task(self._take_turn(model, method, size, shapes, has_left))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        try:
            outcome = await asyncio.shield(task)
        finally:
            has_left.set()
        if isinstance(outcome, ServiceError):
            raise outcome
        return outcome

    async def _take_turn(
        self, model: LoadedModel, method: str, size: int, shapes: Shapes, has_left: asyncio.Event
    ) -> Profile | ServiceError:
        def is_awaited() -> bool:
            return not has_left.is_set()

        try:
            queue = self._builder.queue_for(model, method, shapes)
            with self._cache.holding(queue):
                if failure := await asyncio.shield(queue.built):
                    return failure
                self._check_rows(queue, size)
                if size > 1:
                    if math.isinf(queue.quickest_seconds):
                        await self._measure(queue, 1, is_awaited)
                    self._check_time(queue, size)
                return await self._measure(queue, size, is_awaited)
        except Exception as error:
            return translate(error)
        finally:
            self._cache.release(model)
            self._turn.release()

    def _check_rows(self, queue: BatchQueue, size: int) -> None:
        single = queue.slots[0]
        if size > (largest := single.traits.largest_batch or size):
            raise InvalidRequestError(f"this model's largest batch here is {largest}, not {size}")
        if self._cache.bytes + size * single.execution.device_bytes > self._cache.limit:
            raise LimitError(
                f"a profile of {size} rows does not fit in what is free of the model cache (--cache-bytes), "
                "and evicts nothing"
            )

    def _check_time(self, queue: BatchQueue, size: int) -> None:
        """A run that outlasts the limit counts as a hung device, and the device's pace varies."""
        seconds, limit = size * queue.quickest_seconds, self._settings.max_run_seconds
        if seconds > limit / 2:
            raise LimitError(
                f"a batch of {size} rows might take {seconds:.3g} s, over half of the {limit:g} s that count "
                "as a hang (--max-run-seconds); profile fewer rows"
            )

    async def _measure(self, queue: BatchQueue, size: int, is_awaited: Callable[[], bool]) -> Profile:
        async with self._builder.timed_slot(queue, size, is_awaited) as slot:
            await self._run(queue, slot, is_awaited)  # drivers put off work until the first run
            start, counted = time.monotonic(), list[tuple[float, ...]]()
            while not counted or (len(counted) < _MAX_RUNS and time.monotonic() < start + _SECONDS):
                seconds = await self._run(queue, slot, is_awaited)
                if time.monotonic() >= start + _WARM_UP_SECONDS:
                    counted.append(seconds)
            plan = slot.execution.plan
        return await asyncio.to_thread(_summarize, plan, counted)

    async def _run(self, queue: BatchQueue, slot: Slot, is_awaited: Callable[[], bool]) -> tuple[float, ...]:
        """The time of each step, and then of the whole."""
        if not is_awaited():
            raise ExpiredError("nothing waits for this profile any more")
        self._device.run(run := _TimedRun(queue, slot))
        await run.done.wait()
        if run.error:
            raise run.error
        return *run.step_seconds, run.whole_seconds


def _summarize(plan: Plan, runs: list[tuple[float, ...]]) -> Profile:
    if plan.steps and not np.any(runs):
        raise PreconditionError("the server's device has no timestamps, so it cannot time kernels")
    *step_seconds, whole_seconds = np.median(runs, axis=0).tolist()
    kernels = tuple(
        KernelTime(step.name, step.path, seconds, step.detail, step.grid)
        for step, seconds in zip(plan.steps, step_seconds, strict=True)
    )
    return Profile(kernels, whole_seconds, plan.batch)
