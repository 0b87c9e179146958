"""Takes batches to the device and back.

The event loop itself copies, submits and polls a small, quick batch: waking a thread and passing it the GIL
would take longer than the device does. Other batches go to threads, which copy them and wait for them.
"""

import asyncio
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue
from typing import TypeAlias

import numpy as np

from vgfserve.serving.content import Tensor
from vgfserve.serving.lane import LARGE_COPY_BYTES, Lane, Slot
from vgfserve.serving.request import Request

# A request, the first of its rows that is in this batch, and how many are.
Part: TypeAlias = tuple[Request, int, int]

_POLL_SECONDS = 0.002  # the longest that the loop stays awake for a batch


class Batch:
    __slots__ = ("error", "gpu_seconds", "lane", "parts", "rows", "slot", "submitted")

    def __init__(self, lane: Lane, slot: Slot, parts: list[Part], rows: int) -> None:
        self.lane = lane
        self.slot = slot
        self.parts = parts
        self.rows = rows
        self.error: Exception | None = None
        self.submitted = 0.0
        self.gpu_seconds = 0.0


class DeviceQueue:
    def __init__(self, max_run_seconds: float, finished: Callable[[Batch], None]) -> None:
        self._loop = asyncio.get_running_loop()
        self._timeout = max_run_seconds
        self._finished = finished
        # Only the loop or only the threads have batches, since the parts of one request share its outputs.
        self._polled: deque[Batch] = deque()
        self._with_threads = 0
        self._poll_is_due = False
        self._submitted: SimpleQueue[Batch] = SimpleQueue()
        self._last_end = 0.0
        self._copiers = ThreadPoolExecutor(2, "vgf-copy")
        threading.Thread(target=self._wait_for_batches, name="vgf-device", daemon=True).start()

    def run(self, batch: Batch) -> None:
        """`finished` is called later, on the event loop, whatever happens."""
        largest = max(request.held for request, _, _ in batch.parts)
        if self._with_threads or largest >= LARGE_COPY_BYTES or batch.lane.single_seconds > _POLL_SECONDS:
            self._stop_polling()
            self._with_threads += 1
            if batch.parts[0][0].layout.input_bytes < LARGE_COPY_BYTES:
                self._submit_for_thread(batch)
            else:
                self._copiers.submit(self._submit_for_thread, batch)
        elif _submit(batch):
            self._polled.append(batch)
            self._poll_soon()
        else:
            self._loop.call_soon(self._finished, batch)

    def _poll_soon(self) -> None:
        if not self._poll_is_due:
            self._poll_is_due = True
            self._loop.call_soon(self._poll)

    def _poll(self) -> None:
        self._poll_is_due = False
        # Each that finishes starts another. A quick device would keep the loop here until no rows were left.
        for _ in range(len(self._polled)):
            if not self._polled:  # the threads have taken the rest
                return
            batch = self._polled[0]
            try:
                if not batch.slot.execution.done():
                    if time.monotonic() < max(batch.submitted, self._last_end) + _POLL_SECONDS:
                        self._poll_soon()
                    else:
                        self._stop_polling()
                    return
                self._collect(batch)
            except Exception as error:
                batch.error = error
            self._finished(self._polled.popleft())

    def _stop_polling(self) -> None:
        while self._polled:
            self._with_threads += 1
            self._submitted.put(self._polled.popleft())

    def _submit_for_thread(self, batch: Batch) -> None:
        if _submit(batch):
            self._submitted.put(batch)
        else:
            self._loop.call_soon_threadsafe(self._take_back, batch)

    def _wait_for_batches(self) -> None:
        while True:
            batch = self._submitted.get()
            try:
                batch.slot.execution.wait(self._timeout)
                self._collect(batch)
            except Exception as error:
                batch.error = error
            self._loop.call_soon_threadsafe(self._take_back, batch)
            del batch  # or it would keep its requests' bytes until the next one comes

    def _take_back(self, batch: Batch) -> None:
        self._with_threads -= 1
        self._finished(batch)

    def _collect(self, batch: Batch) -> None:
        end = time.monotonic()
        # Time spent behind the batch before is not this one's.
        batch.gpu_seconds = end - max(batch.submitted, self._last_end)
        self._last_end = end
        _copy_outputs(batch)


def _submit(batch: Batch) -> bool:
    """Copies the inputs in and starts the batch. False, with the batch's `error` set, if that fails."""
    try:
        write = batch.slot.write
        row = 0
        for request, first, count in batch.parts:
            whole = count == request.layout.rows
            for (name, size), data in zip(request.layout.inputs, request.data, strict=True):
                write(name, row, size, data if whole else data[first * size : (first + count) * size])
            row += count
        # Models that take push constants have shaders, so their batches hold one request.
        feedback = _prepare_state(batch.lane, batch.slot, request) if batch.lane.feedback else None
        outputs = request.layout.outputs if len(batch.parts) == 1 else None
        batch.submitted = time.monotonic()
        batch.slot.execution.submit(push_constants=request.push_constants, feedback=feedback, outputs=outputs)
    except Exception as error:
        batch.error = error
    return batch.error is None


def _prepare_state(lane: Lane, slot: Slot, request: Request) -> dict[str, str] | None:
    """The inputs to take from the run before. At first there was none, and they are zeros."""
    given = dict(request.layout.inputs)
    fed = {name: output for name, output in lane.feedback.items() if name not in given}
    if lane.has_run:
        return fed
    for name in fed:
        slot.execution.inputs[name][...] = 0
    return None


def _copy_outputs(batch: Batch) -> None:
    results = batch.slot.execution.outputs
    sizes = batch.lane.output_row_bytes
    row = 0
    for request, first, count in batch.parts:
        layout = request.layout
        axis = (layout.rows,) if layout.has_batch_axis else ()
        if count == layout.rows and request.held - layout.input_bytes < LARGE_COPY_BYTES:
            request.outputs = [
                Tensor(
                    name,
                    (rows := results[name][row : row + count]).dtype,
                    axis + rows.shape[1:],
                    rows.tobytes(),
                )
                for name in layout.outputs
            ]
        else:
            if not request.outputs:
                request.outputs = [
                    Tensor(
                        name,
                        results[name].dtype,
                        axis + results[name].shape[1:],
                        np.empty(layout.rows * sizes[name], np.uint8).data,
                    )
                    for name in layout.outputs
                ]
            for name, dtype, _, data in request.outputs:
                rows = results[name][row : row + count]
                np.ndarray(rows.shape, dtype, data, first * sizes[name])[...] = rows
        row += count
