"""The requests that can share a batch, and the pool of sessions that run them."""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Mapping

import numpy as np

from vgfserve.runtime import CompiledExecution, Context, OutOfDeviceMemoryError, Session
from vgfserve.serving.content import Content, Shapes
from vgfserve.serving.request import Data, Request
from vgfserve.serving.scattered import Scattered

# Copies of this size are left to NumPy, which releases the GIL, and kept off the event loop.
# For smaller ones, handing the GIL over would cost more than the copy.
LARGE_COPY_BYTES = 1 << 20


class Slot:
    """A session with its buffers and commands prepared, leased to one batch at a time."""

    def __init__(self, context: Context, compiled: CompiledExecution, size: int, shapes: Shapes) -> None:
        """Blocks, and compiles if need be."""
        self.size = size
        self.build_seconds = 0.0
        self._executables = compiled.workload.executables
        self._session = Session(context, compiled)
        try:
            self.execution = self._session.stage(batch=size, input_shapes=dict(shapes) or None)
        except BaseException:
            self._session.close()
            raise
        self._dense = {
            name: array.reshape(-1).view(np.uint8).data
            for name, array in self.execution.inputs.items()
            if array.flags.c_contiguous
        }

    def write(self, name: str, row: int, row_bytes: int, data: Data) -> None:
        dense, start = self._dense.get(name), row * row_bytes
        pieces = data.pieces if isinstance(data, Scattered) else (data,)
        if dense is None:
            target = self.execution.inputs[name][row : row + len(data) // row_bytes]
            target[...] = np.frombuffer(b"".join(pieces), target.dtype).reshape(target.shape)
            return
        for piece in pieces:
            end = start + len(piece)
            if end - start < LARGE_COPY_BYTES:
                dense[start:end] = piece
            else:
                np.copyto(np.asarray(dense[start:end]), np.frombuffer(piece, np.uint8))
            start = end

    def rehearse(self, timeout: float) -> float:
        """Runs once on zeros, since drivers put off work until first use. Blocks, and returns the seconds."""
        for array in self.execution.inputs.values():
            array[...] = 0
        push_constants = {step.index: bytes(step.push_constant_size) for step in self._executables}
        start = time.monotonic()
        try:
            self.execution.submit(push_constants)
        except OutOfDeviceMemoryError:
            self.close()
            raise
        self.execution.wait(timeout)
        return time.monotonic() - start

    def close(self) -> None:
        self._dense.clear()
        self._session.close()


class Entry:
    """One model's compiled state in the cache."""

    def __init__(self, content: Content, compiled: CompiledExecution) -> None:
        self.content = content
        self.compiled = compiled
        self.key: object = content.digest
        self.lanes: dict[object, Lane] = {}  # by input shapes; a stateful stream's by the stream
        self.bytes = 0
        self.retired = False  # no longer wanted: freed as soon as it is idle

    @property
    def busy(self) -> bool:
        return any(lane.busy for lane in self.lanes.values())


class Lane:
    """One model at one set of input shapes. Belongs to the event loop."""

    loading: "asyncio.Task[BaseException | None]"  # ends, with any error, once batch size 1 is ready

    def __init__(self, entry: Entry, key: object, shapes: Shapes) -> None:
        self.entry = entry
        self.key = key
        self.shapes = shapes
        self.closed = False
        self.holds = 0  # builds and stateful streams that need it to stay
        self.last_used = 0.0

        self.queue: OrderedDict[Request, None] = OrderedDict()
        self.queued_rows = 0
        self.flying_rows = 0

        self.slots: list[Slot] = []
        self.free: dict[int, list[Slot]] = {}  # by batch size, in rising order
        self.largest = 1
        self.output_row_bytes: Mapping[str, int] = {}

        # What decides whether larger batch sizes are built.
        self.single_seconds = float("inf")  # the quickest batch seen
        self.next_growth = 0.0

        # A stateful stream's: input name to output name, and whether there are outputs to feed back yet.
        self.feedback: Mapping[str, str] = {}
        self.has_run = False
        self.abandoned = False  # the stream has ended

    @property
    def busy(self) -> bool:
        return bool(self.queue or self.flying_rows or self.holds)

    def add(self, slot: Slot) -> None:
        self.slots.append(slot)
        self.free.setdefault(slot.size, []).append(slot)
        self.free = dict(sorted(self.free.items()))
        self.largest = max(self.free)
        self.output_row_bytes = {
            name: rows.nbytes // slot.size for name, rows in slot.execution.outputs.items()
        }

    def lease(self, max_padding: int) -> Slot | None:
        """A free slot for what is queued, up to `max_padding` times too large; or None if it should wait."""
        rows = self.queued_rows
        # While a batch runs, the next one grows to match it. Many small batches would cost more in all.
        if rows < self.flying_rows and rows < self.largest:
            return None
        best = None
        for size, slots in self.free.items():
            if size > rows * max_padding:
                break
            if slots:
                best = slots
                if size >= rows:
                    break
        return best.pop() if best else None
