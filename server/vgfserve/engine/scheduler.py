"""Forms batches from waiting requests, and takes the queues in turn. Runs on the event loop.

An idle device gets a request at once; what queues meanwhile becomes the next batch. This is the hot path:
a request costs no task, no lock and no wake-up of its own.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator
from typing import TYPE_CHECKING

from vgfserve.engine.batch import Batch
from vgfserve.engine.batch_queue import BatchQueue, Part
from vgfserve.engine.device_queue import BATCHES_IN_FLIGHT, DeviceQueue
from vgfserve.engine.errors import translate
from vgfserve.engine.job import Job
from vgfserve.engine.loaded_model import LoadedModel
from vgfserve.engine.slot import Slot
from vgfserve.errors import CancelledError, ExpiredError, ServiceError
from vgfserve.protocol.engine import Observer
from vgfserve.protocol.requests import Request, Result
from vgfserve.runtime import OutOfDeviceMemoryError

if TYPE_CHECKING:
    from vgfserve.engine.sequences import Sequence


class Scheduler:
    deliver: Callable[[Result], None]

    def __init__(
        self,
        device: DeviceQueue,
        observer: Observer,
        max_padding: int,
        crowded: Callable[[BatchQueue], None],
        settle: Callable[[BatchQueue], None],
        grown: Callable[[], None],
        make_room: Callable[[LoadedModel, Iterator[int]], Awaitable[bool]],
    ) -> None:
        """`crowded` hears of a queue that larger batches would help, `settle` of one that may be idle, and
        `grown` of a batch that may have allocated state. `make_room` is for one that could not."""
        self._device = device
        self._observer = observer
        self._max_padding = max_padding
        self._crowded = crowded
        self._settle = settle
        self._grown = grown
        self._make_room = make_room
        self._retries: set[asyncio.Task[None]] = set()
        self._loop = asyncio.get_running_loop()
        self._jobs: dict[int, Job] = {}  # by ticket, until they are answered or cancelled
        self._turns: dict[BatchQueue, None] = {}  # those with jobs waiting, the longest unserved first
        self._flying = 0
        self._dispatch_is_due = False

    @property
    def depth(self) -> int:
        return sum(len(queue.jobs) for queue in self._turns)

    def submit(self, request: Request, queue: BatchQueue, sequence: "Sequence | None" = None) -> Job:
        """A sequence hears of the end of its request."""
        job = self._jobs[request.ticket] = Job(request, queue, sequence)
        queue.push(job)
        self._turns[queue] = None
        if queue.flying_rows and request.arrived > queue.next_growth:
            self._crowded(queue)
        # Not at once, so that requests that have arrived together run together.
        if not self._dispatch_is_due:
            self._dispatch_soon()
        return job

    def cancel(self, ticket: int) -> None:
        if job := self._jobs.get(ticket):
            self.fail(job, CancelledError())

    def fail(self, job: Job, error: ServiceError) -> None:
        """Unless it has been answered, or has failed already."""
        if not self._jobs.pop(job.request.ticket, None):
            return
        job.error = error
        job.queue.withdraw(job)
        if not job.queue.jobs:
            self._turns.pop(job.queue, None)
        self._settle(job.queue)
        if job.rows_done == job.rows_sent:
            self.deliver(Result(job.request.ticket, error))
        if job.sequence:
            job.sequence.finish(job)

    def built(self, queue: BatchQueue, error: ServiceError | None) -> None:
        """A queue has gained a slot, or will never have one."""
        if error:
            for job in list(queue.jobs):
                self.fail(job, error)
        else:
            self._dispatch_soon()

    def _dispatch_soon(self) -> None:
        if not self._dispatch_is_due:
            self._dispatch_is_due = True
            self._loop.call_soon(self._dispatch)

    def _dispatch(self) -> None:
        self._dispatch_is_due = False
        while self._flying < BATCHES_IN_FLIGHT:
            for queue in self._turns:
                if slot := queue.lease(self._max_padding):
                    break
            else:
                return
            self._launch(queue, slot)

    def _launch(self, queue: BatchQueue, slot: Slot) -> None:
        now = time.monotonic()
        if queue.queued_rows > slot.size and now > queue.next_growth:
            self._crowded(queue)
        parts, rows, expired = queue.fill(slot, now)
        del self._turns[queue]
        if queue.jobs:
            self._turns[queue] = None
        if parts:
            self._flying += 1
            if queue.has_had_sequences:
                for sequence in _sequences_of(parts):
                    sequence.enter_device()
            self._device.run(Batch(queue, slot, parts, rows, self._finished))
        else:
            queue.give_back(slot, 0)
        # Last, since whoever hears of them may submit or cancel.
        for job in expired:
            self.fail(job, ExpiredError("the deadline passed while the request was waiting for the device"))

    def _finished(self, batch: Batch) -> None:
        if batch.borrows_state and isinstance(batch.error, OutOfDeviceMemoryError):
            self._retries.add(retry := asyncio.create_task(self._retry(batch)))
            retry.add_done_callback(self._retries.discard)
        else:
            self._conclude(batch)

    async def _retry(self, batch: Batch) -> None:
        """Its rows start from the initial state, so running them again does no harm."""
        is_awaited = any(job.request.ticket in self._jobs for job, _, _ in batch.parts)
        if is_awaited and await self._make_room(batch.queue.model, batch.memory_waits):
            batch.error = None
            self._device.run(batch)
        else:
            self._conclude(batch)

    def _conclude(self, batch: Batch) -> None:
        queue = batch.queue
        self._flying -= 1
        queue.give_back(batch.slot, batch.rows)
        queue.holds += 1  # a sequence that ends here may be the last thing that keeps the model
        if queue.has_had_sequences:
            for sequence in _sequences_of(batch.parts):
                sequence.leave_device()
        for job, _, count in batch.parts:
            job.rows_done += count
            if job.error and job.rows_done == job.rows_sent:
                self.deliver(Result(job.request.ticket, job.error))
        if batch.error:
            error = translate(batch.error)
            self._dispatch_soon()
            for job, _, _ in batch.parts:
                self.fail(job, error)
        else:
            if queue.feedback:
                queue.feedback.has_run = True
                queue.feedback.is_spoiled = bool(batch.failures)
            for job, failure in batch.failures:
                self.fail(job, failure)
            if self._turns:
                self._dispatch()  # first, so that the device works while the answers go out
            self._answer(batch)
        queue.holds -= 1
        self._settle(queue)
        if batch.borrows_state:
            self._grown()

    def _answer(self, batch: Batch) -> None:
        now, seconds = time.monotonic(), batch.gpu_seconds
        for job, _, _ in batch.parts:
            request = job.request
            job.gpu_seconds += seconds
            if job.rows_done == request.layout.rows and not job.error:
                del self._jobs[request.ticket]
                total, load = now - request.arrived, max(job.queue.ready_at - request.arrived, 0.0)
                self.deliver(
                    Result(request.ticket, None, job.queue_seconds, job.gpu_seconds, total, batch.rows, load)
                )
                if job.sequence:
                    job.sequence.finish(job)
        self._observer.batch_ran(batch.parts[0][0].request.model, batch.rows, seconds)


def _sequences_of(parts: list[Part]) -> list["Sequence"]:
    return [job.sequence for job, _, _ in parts if job.sequence]
