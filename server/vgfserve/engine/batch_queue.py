"""The requests that can share a batch, and the pool of slots that run them."""

import asyncio
import math
import time
from collections import OrderedDict
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import islice, takewhile
from typing import TYPE_CHECKING, TypeAlias

from vgfserve.engine.job import Job
from vgfserve.engine.slot import Slot
from vgfserve.errors import ServiceError
from vgfserve.protocol.tensors import Shapes

if TYPE_CHECKING:
    from vgfserve.engine.loaded_model import LoadedModel

# A job, the first of its rows that is in a batch, and how many are.
Part: TypeAlias = tuple[Job, int, int]


@dataclass
class Feedback:
    """A stream's state: the outputs that stay in its one slot, and become the next request's inputs."""

    outputs: Mapping[str, str]  # by input
    has_run: bool = False
    is_spoiled: bool = False  # the last run failed a check, so its outputs mean nothing


class BatchQueue:
    """One method at one set of input shapes, or one stream with feedback. Belongs to the event loop."""

    built: "asyncio.Task[ServiceError | None]"  # ends, with any error, once one row can run

    def __init__(
        self, model: "LoadedModel", method: str, shapes: Shapes, feedback: Feedback | None = None
    ) -> None:
        self.model = model
        self.method = method
        self.shapes = shapes
        self.feedback = feedback
        self.holds = 0  # builds, and a stream, that need it to stay
        self.last_used = time.monotonic()

        self.jobs: OrderedDict[Job, None] = OrderedDict()
        self.queued_rows = 0
        self.flying_rows = 0

        self.slots: list[Slot] = []
        self.largest = 1
        self.ready_at = 0.0  # when it got its first slot
        self.uses_state = False
        self.has_had_sequences = False  # until then, its batches skip all that concerns them
        self._free: dict[int, list[Slot]] = {}  # by batch size, in rising order

        # What decides whether larger batch sizes are built.
        self.quickest_seconds = float("inf")
        self.next_growth = 0.0

    @property
    def busy(self) -> bool:
        return bool(self.jobs or self.flying_rows or self.holds)

    def has_size(self, size: int) -> bool:
        return size in self._free

    def add_slot(self, slot: Slot) -> None:
        if not self.slots:
            self.ready_at = time.monotonic()
        self.slots.append(slot)
        self.uses_state = slot.traits.uses_state
        self._free.setdefault(slot.size, []).append(slot)
        self._free = dict(sorted(self._free.items()))
        self.largest = max(self._free)

    def take_slots(self) -> list[Slot]:
        slots, self.slots, self._free = self.slots, [], {}
        return slots

    def push(self, job: Job) -> None:
        jobs, priority = self.jobs, job.request.priority
        overtakes = priority < math.inf and jobs and priority < next(reversed(jobs)).request.priority
        jobs[job] = None
        if overtakes:
            ahead = list(takewhile(lambda other: other.request.priority <= priority, jobs))
            for each in (job, *reversed(ahead)):
                jobs.move_to_end(each, last=False)
        self.queued_rows += job.request.layout.rows
        self.last_used = job.request.arrived

    def withdraw(self, job: Job) -> None:
        if job in self.jobs:
            del self.jobs[job]
            self.queued_rows -= job.request.layout.rows - job.rows_sent

    def lease(self, max_padding: int) -> Slot | None:
        """A free slot for what is queued, up to `max_padding` times too large; or None if it should wait."""
        rows, most = self.queued_rows, next(iter(self.jobs)).request.max_batch_rows or self.largest
        # While a batch runs, the next one grows to match it. Many small batches would cost more in all.
        if rows < self.flying_rows and rows < min(most, self.largest):
            return None
        if self.uses_state:
            slab = next(iter(self.jobs)).slab
            # Rows of no sequence borrow slots of state. Each further batch of them could take a new slab.
            if slab is None and self.flying_rows:
                return None
            rows = sum(job.request.layout.rows - job.rows_sent for job in self._in_first_slab())
        rows, best = min(rows, most), None
        for size, slots in self._free.items():
            if size > rows * max_padding:
                break
            if slots:
                best = slots
                if size >= rows:
                    break
        return best.pop() if best else None

    def fill(self, slot: Slot, now: float) -> tuple[list[Part], int, list[Job]]:
        """Takes what fits a leased slot. Returns those parts, their rows, and the jobs that have expired."""
        parts: list[Part] = []
        expired: list[Job] = []
        jobs = self.jobs
        room = most = min(slot.size, next(iter(jobs)).request.max_batch_rows or slot.size)
        candidates = dict.fromkeys(self._in_first_slab()) if self.uses_state else jobs
        while room and candidates:
            job = next(iter(candidates))
            request, first = job.request, job.rows_sent
            if now > request.deadline:
                self.withdraw(job)
                candidates.pop(job, None)
                expired.append(job)
                continue
            if not first:
                job.queue_seconds = now - request.arrived
            count = min(room, request.layout.rows - first)
            parts.append((job, first, count))
            job.rows_sent = first + count
            room -= count
            if job.rows_sent == request.layout.rows:
                del candidates[job]
                if candidates is not jobs:
                    del jobs[job]
        rows = most - room
        self.queued_rows -= rows
        self.flying_rows += rows
        return parts, rows, expired

    def give_back(self, slot: Slot, rows: int) -> None:
        self.flying_rows -= rows
        self._free[slot.size].append(slot)

    def _in_first_slab(self) -> list[Job]:
        """The first job, and those that could share a batch with it."""
        slab = next(iter(self.jobs)).slab
        return list(islice((job for job in self.jobs if job.slab is slab), self.largest))
