"""Forms batches from waiting requests, and takes the lanes in turn. Runs on the event loop.

An idle device gets a request at once; what queues meanwhile becomes the next batch. This is the hot path:
a request costs no task, no lock and no wake-up of its own.
"""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress

from vgfserve.runtime import Context, DeviceLostError, DeviceTimeoutError
from vgfserve.serving.cache import Cache
from vgfserve.serving.child import Child
from vgfserve.serving.device import Batch, DeviceQueue, Part
from vgfserve.serving.errors import ExpiredError, LimitError, UnavailableError
from vgfserve.serving.growth import Growth
from vgfserve.serving.lane import Lane, Slot
from vgfserve.serving.metrics import Metrics
from vgfserve.serving.outcomes import Outcomes
from vgfserve.serving.quarantine import Quarantine
from vgfserve.serving.request import Quota, Request
from vgfserve.serving.settings import Settings
from vgfserve.serving.store import Store

log = logging.getLogger(__name__)

_BATCHES_IN_FLIGHT = 3
_GPU_PADDING = 4  # spare rows cost a GPU little, and a CPU their full price
_REQUEST_OVERHEAD_BYTES = 1024  # so that tiny requests cannot queue without bound


class Scheduler:
    def __init__(
        self,
        context: Context,
        store: Store,
        quarantine: Quarantine,
        settings: Settings,
        metrics: Metrics,
        lost: Callable[[], None],
    ) -> None:
        """`lost` is called once, if the device is lost or hangs; nothing runs after that."""
        self.quota = Quota(settings.max_queued_bytes)
        self.outcomes = Outcomes(metrics)
        self.cache = Cache(context, store, quarantine, settings, metrics, self._loaded)
        self.child = Child(context, store, settings)
        self.growth = Growth(context, self.cache, self.child, settings, self._check_device)
        self.device = DeviceQueue(settings.max_run_seconds, self._finished)
        self.fault: str | None = None
        self._context = context
        self._quarantine = quarantine
        self._settings = settings
        self._lost = lost
        self._loop = asyncio.get_running_loop()
        self._padding = 1 if context.info.is_cpu else _GPU_PADDING
        self._turns: dict[Lane, None] = {}  # lanes with requests waiting, the longest unserved first
        self._flying: list[Batch] = []
        self._dispatch_is_due = False
        self._withdraw = self.withdraw

    def submit(self, request: Request, lane: Lane | None = None) -> None:
        """Queues a checked request, on its own lane if it is stateful. Raises if it cannot be taken."""
        if self.fault:
            raise UnavailableError(self.fault)
        layout = request.layout
        size = layout.input_bytes + layout.output_bytes + _REQUEST_OVERHEAD_BYTES
        self.quota.take(size)
        request.held = size
        request.withdraw = self._withdraw
        request.lane = lane = lane or self.cache.lane(request.model.content, layout.shapes, layout.shapes)
        if lane.shapes and lane.slots:
            self._admit_dynamic_outputs(request, lane)
        lane.last_used = request.arrived
        lane.queue[request] = None
        lane.queued_rows += layout.rows
        self._turns[lane] = None
        if lane.flying_rows and request.arrived > lane.next_growth:
            self.growth.want(lane)
        # Not at once, so that requests that have arrived together run together.
        if not self._dispatch_is_due:
            self._dispatch_soon()

    def withdraw(self, request: Request) -> None:
        self._retire(request)
        self.outcomes.failed(request.model, asyncio.CancelledError(), request.id, request.arrived)

    def _dispatch(self) -> None:
        self._dispatch_is_due = False
        while len(self._flying) < _BATCHES_IN_FLIGHT:
            for lane in self._turns:
                if slot := lane.lease(self._padding):
                    break
            else:
                return
            now = time.monotonic()
            if lane.queued_rows > slot.size and now > lane.next_growth:
                self.growth.want(lane)
            self._launch(lane, slot, now)
            self._turns.pop(lane, None)
            if lane.queue:
                self._turns[lane] = None

    def _launch(self, lane: Lane, slot: Slot, now: float) -> None:
        parts: list[Part] = []
        refused: list[tuple[Request, Exception]] = []
        queue, room = lane.queue, slot.size
        while room and queue:
            request = next(iter(queue))
            first, rows = request.rows_sent, request.layout.rows
            try:
                if now > request.deadline:
                    raise ExpiredError("the deadline passed while the request was waiting for the device")
                if not first:
                    request.queue_seconds = now - request.arrived
                    if lane.shapes and not request.has_room_for_outputs:
                        self._admit_dynamic_outputs(request, lane)
            except (ExpiredError, LimitError) as error:
                self._dequeue(request)
                refused.append((request, error))
                continue
            count = min(room, rows - first)
            parts.append((request, first, count))
            request.rows_sent = first + count
            lane.queued_rows -= count
            room -= count
            if first + count == rows:
                del queue[request]
        if parts:
            batch = Batch(lane, slot, parts, slot.size - room)
            lane.flying_rows += batch.rows
            self._flying.append(batch)
            self.device.run(batch)
        else:
            lane.free[slot.size].append(slot)
        # Last, since their callbacks may submit or cancel.
        for request, reason in refused:
            self._fail(request, reason)

    def _admit_dynamic_outputs(self, request: Request, lane: Lane) -> None:
        """Their sizes are known only once the model has been compiled for the request's shapes."""
        layout = request.layout
        sizes = {name: layout.rows * lane.output_row_bytes[name] for name in layout.outputs}
        more = sum(sizes.values()) - layout.output_bytes
        try:
            for name, size in sizes.items():
                self._settings.check_tensor(name, size)
            self.quota.take(more)
        except LimitError:
            # At once, or a queue that is full of inputs would have room for no one's outputs.
            self.quota.used -= request.held
            request.held, request.data = 0, ()
            raise
        request.held += more
        request.has_room_for_outputs = True

    def _finished(self, batch: Batch) -> None:
        lane, error = batch.lane, batch.error
        if self.fault:
            return
        if error:
            # A loss shows in whatever call comes next, but the oldest batch is the one that was running.
            self._check_device(self._flying[0].lane if isinstance(error, DeviceLostError) else lane, error)
            if self.fault:
                return
        self._flying.remove(batch)
        lane.flying_rows -= batch.rows
        lane.free[batch.slot.size].append(batch.slot)
        if error:
            self._dispatch_soon()
            for request, _, _ in batch.parts:
                self._fail(request, error)
        else:
            lane.has_run = True
            lane.single_seconds = min(lane.single_seconds, batch.gpu_seconds)
            self._dispatch()  # first, so that the device works while the answers go out
            self._answer(batch)
        if lane.abandoned:
            self.cache.discard(lane)
        if self.cache.crowded:
            self.cache.trim()

    def _answer(self, batch: Batch) -> None:
        now = time.monotonic()
        self.outcomes.ran(batch.parts[0][0].model, batch.rows, batch.gpu_seconds)
        for request, _, count in batch.parts:
            request.gpu_seconds += batch.gpu_seconds
            request.rows_done += count
            if request.rows_done == request.layout.rows and not request.finished:
                request.finished = True
                request.data = ()
                request.batch_rows = batch.rows
                request.total_seconds = now - request.arrived
                self.quota.used -= request.held
                self.outcomes.succeeded(request)
                request.done(request)

    def _dispatch_soon(self) -> None:
        self._dispatch_is_due = True
        self._loop.call_soon(self._dispatch)

    def _dequeue(self, request: Request) -> None:
        lane: Lane = request.lane
        if request in lane.queue:
            del lane.queue[request]
            lane.queued_rows -= request.layout.rows - request.rows_sent
            if not lane.queue:
                self._turns.pop(lane, None)

    def _retire(self, request: Request) -> None:
        request.finished = True
        self.quota.used -= request.held
        self._dequeue(request)

    def _fail(self, request: Request, error: BaseException) -> None:
        if not request.finished:
            self._retire(request)
            request.error = error
            self.outcomes.failed(request.model, error, request.id, request.arrived)
            request.done(request)

    def _loaded(self, lane: Lane, error: BaseException | None) -> None:
        if error:
            self._check_device(lane, error)
            while lane.queue:
                self._fail(next(iter(lane.queue)), error)
        else:
            self._dispatch_soon()

    def _check_device(self, suspect: Lane, error: BaseException) -> None:
        """If the error means that the device is gone, fails everything."""
        if self.fault or not isinstance(error, DeviceLostError | DeviceTimeoutError):
            return
        if isinstance(error, DeviceTimeoutError):
            seconds = self._settings.max_run_seconds
            self.fault = f"the device hung: a batch ran for longer than {seconds:g} s (--max-run-seconds)"
        else:
            self.fault = f"the device was lost: {error}"
        digest = suspect.entry.content.digest
        log.critical(self.fault, extra={"model": digest})
        self._context.abandon()
        with suppress(OSError):
            self._quarantine.record(digest)
        waiting = [request for batch in self._flying for request, _, _ in batch.parts]
        waiting += [request for lane in self._turns for request in lane.queue]
        for request in waiting:
            # Clients take the others to another replica, but these might bring that one down too.
            guilty = request.model.digest == digest
            self._fail(request, DeviceLostError(self.fault) if guilty else UnavailableError(self.fault))
        self._lost()
