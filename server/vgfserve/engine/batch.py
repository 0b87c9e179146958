"""The two kinds of work for the device: requests' rows, and a rehearsal on zeros."""

import asyncio
import itertools
import time
from collections.abc import Callable, Collection, Iterator

from vgfserve.engine.batch_queue import BatchQueue, Feedback, Part
from vgfserve.engine.device_queue import POLL_SECONDS, Work
from vgfserve.engine.job import Job
from vgfserve.engine.slot import LARGE_COPY_BYTES, Slot
from vgfserve.errors import InvalidRequestError, SequenceEndedError, ServiceError
from vgfserve.protocol.requests import Layout
from vgfserve.runtime import hosting


class Batch(Work):
    failures: Collection[tuple[Job, ServiceError]] = ()  # of the jobs that have a row which failed a check
    borrows_state = False  # whether its rows use state, but belong to no sequence
    memory_waits: Iterator[int]  # only if it borrows

    def __init__(
        self, queue: BatchQueue, slot: Slot, parts: list[Part], rows: int, finished: Callable[["Batch"], None]
    ) -> None:
        super().__init__(queue, slot)
        self.parts = parts
        self.rows = rows
        self._finished = finished
        self.starts_quickly = parts[0][0].request.layout.input_bytes < LARGE_COPY_BYTES
        self.ends_quickly = queue.quickest_seconds <= POLL_SECONDS
        for job, _, _ in parts:
            if job.request.layout.input_bytes + job.request.layout.output_bytes >= LARGE_COPY_BYTES:
                self.ends_quickly = False
        if queue.uses_state:
            slab = parts[0][0].slab
            if slab is None:
                self.borrows_state, self.memory_waits = True, itertools.count()
            # Borrowing may allocate a slab, and the first run on a slab records commands.
            if not hosting.submits_quickly(slot.execution, slab):
                self.starts_quickly = self.ends_quickly = False

    def start(self) -> None:
        write = self.slot.write
        row = 0
        for job, first, count in self.parts:
            request, start = job.request, 0
            for name, size in request.layout.inputs:
                write(name, row, size, request.memory[start + first * size : start + (first + count) * size])
                start += size * request.layout.rows
            row += count
        # Streams with feedback, and models that take push constants, have one request in a batch.
        feedback = self._fed_inputs(self.queue.feedback, request.layout) if self.queue.feedback else None
        outputs = request.layout.outputs if len(self.parts) == 1 else None
        self.submitted = time.monotonic()
        if self.slot.ignores_padding:
            self.slot.execution.submit(request.push_constants, feedback, outputs)
        elif self.queue.uses_state and not self.borrows_state:
            states = [job.sequence.state for job, _, _ in self.parts if job.sequence and job.sequence.state]
            self.slot.execution.submit(request.push_constants, feedback, outputs, sequences=states)
        else:
            self.slot.execution.submit(request.push_constants, feedback, outputs, rows=self.rows)

    def collect(self) -> None:
        if self.slot.traits.has_checks:
            self._collect_failures()
        read, row_bytes = self.slot.read, self.slot.output_row_bytes
        row = 0
        for job, first, count in self.parts:
            layout, memory = job.request.layout, job.request.memory
            start = layout.input_bytes
            for name in layout.outputs:
                size = row_bytes[name]
                read(name, row, size, memory[start + first * size : start + (first + count) * size])
                start += size * layout.rows
            row += count

    def finished(self) -> None:
        self._finished(self)

    def _collect_failures(self) -> None:
        if failures := self.slot.execution.failures():
            owners = [(job, first + offset) for job, first, count in self.parts for offset in range(count)]
            first_errors: dict[Job, ServiceError] = {}
            for row, error in sorted(failures.items()):
                job, own_row = owners[row]
                where = f"row {own_row}: " if job.request.layout.has_batch_axis else ""
                first_errors.setdefault(job, InvalidRequestError(f"{where}{error}"))
            self.failures = first_errors.items()

    def _fed_inputs(self, feedback: Feedback, layout: Layout) -> dict[str, str] | None:
        """The inputs to take from the run before. At first there was none, and they are zeros."""
        given = dict(layout.inputs)
        fed = {name: output for name, output in feedback.outputs.items() if name not in given}
        if fed and feedback.is_spoiled:
            raise SequenceEndedError(
                "the request before failed, and left nothing to feed back; give every input"
            )
        if feedback.has_run:
            return fed
        for name in fed:
            self.slot.execution.inputs[name][...] = 0
        return None


class Rehearsal(Work):
    """A new slot's first run. Drivers put off work until then, and no request should wait for it."""

    def __init__(self, queue: BatchQueue, slot: Slot) -> None:
        super().__init__(queue, slot)
        self.done = asyncio.Event()

    def start(self) -> None:
        self.submitted = time.monotonic()
        self.slot.start_on_zeros()

    def collect(self) -> None:
        """Nobody wants its outputs."""

    def finished(self) -> None:
        self.done.set()
