"""A model's state on the device: slots, in slabs that are allocated as they are needed.

A slab holds each state tensor for a fixed number of slots. A batch binds one slab, and each of its rows
carries the number of its slot, so rows of different sequences run together and nothing is copied in or out.
"""

import hashlib
import math
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from vgfserve.compiler import Constant, slot_bytes
from vgfserve.gpu.commands import Recorder
from vgfserve.gpu.device import Scope
from vgfserve.gpu.memory import Need, allocate_spans
from vgfserve.gpu.submission import CommandPool, Commands
from vgfserve.runtime._build.ledger import MemoryLedger
from vgfserve.runtime._build.programs import Weights
from vgfserve.runtime._context.open_device import OpenDevice
from vgfserve.runtime._errors import LimitExceededError, UnsupportedError
from vgfserve.runtime._workload.model import StateTensor

_MAX_CAPACITY = 32
_SLAB_BYTES = 1 << 29  # the most that a slab takes, unless a single slot needs more
_SLABS_IN_LIMIT = 4  # a slab leaves most of a model's limit on memory to its weights and executions


@dataclass(frozen=True)
class SlabLayout:
    strides: tuple[int, ...]  # from one slot to the next, for each state tensor
    capacity: int  # the slots that can be leased, and so the largest batch

    @classmethod
    def choose(cls, state: Sequence[StateTensor], max_binding_bytes: int, limit: int | None) -> "SlabLayout":
        strides = tuple(slot_bytes(math.prod(each.shape) * each.dtype.itemsize) for each in state)
        room = _SLAB_BYTES if limit is None else min(_SLAB_BYTES, limit // _SLABS_IN_LIMIT)
        slots = min(room // max(sum(strides), 1), max_binding_bytes // max(*strides, 1))
        capacity = _MAX_CAPACITY
        while capacity > 1 and capacity + 1 > slots:
            capacity //= 2
        return cls(strides, capacity)

    @property
    def scratch(self) -> int | None:
        """The slot of padding rows and rehearsals. Batches of one row have no padding, and so save it."""
        return self.capacity if self.capacity > 1 else None

    @property
    def slots(self) -> int:
        return self.capacity + (self.scratch is not None)

    @property
    def byte_size(self) -> int:
        return self.slots * sum(self.strides)


class Slab:
    def __init__(
        self, scope: Scope, layout: SlabLayout, initial: Sequence[Constant | None], weights: Weights
    ) -> None:
        self.scope = scope
        self.layout = layout
        self.free = list(reversed(range(layout.capacity)))
        self.leases = 0
        self.spans = allocate_spans(scope, [Need(layout.slots * stride) for stride in layout.strides])
        loaded = weights.load(scope, [each for each in initial if each])
        self._initial = [loaded[each.digest] if each else None for each in initial]
        self._pool = CommandPool(scope, scope.device.queue.family)
        self._resets: dict[int, list[Commands]] = {}
        self._lock = threading.Lock()

    def reset_commands(self, slot: int) -> list[Commands]:
        """Commands that give a slot the initial values, to submit ahead of its first run."""
        with self._lock:
            if slot not in self._resets:
                self._resets[slot] = self._pool.record(partial(self._reset, slot))
            return self._resets[slot]

    def _reset(self, slot: int, recorder: Recorder) -> None:
        recorder.finish_earlier(always=True)
        for span, stride, initial in zip(self.spans, self.layout.strides, self._initial, strict=True):
            if initial:
                recorder.copy(initial, span.part(slot * stride, stride))
            elif stride:
                recorder.zero(span.part(slot * stride, stride))
        recorder.finish_earlier()


@dataclass(frozen=True)
class Lease:
    """Slots of one slab, which hold anything until they are reset. They go back when `scope` ends."""

    scope: Scope
    slab: Slab
    slots: tuple[int, ...]


class StatePool:
    """The slabs of one compiled execution. Thread-safe.

    One empty slab is kept, or calls that follow one another would each allocate their own. Others are freed.
    """

    def __init__(
        self, opened: OpenDevice, state: Sequence[StateTensor], ledger: MemoryLedger, limit: int | None
    ) -> None:
        self.layout = SlabLayout.choose(state, opened.target.max_binding_bytes, limit)
        self._opened = opened
        self._state = state
        self._ledger = ledger
        self._weights = Weights(ledger.reserve)
        self._initial: list[Constant | None] | None = None
        self._slabs: list[Slab] = []
        self._lock = threading.Lock()
        self._growth_lock = threading.Lock()  # held while allocating, which must not keep others waiting

    def check_fits(self) -> None:
        largest = self._opened.target.max_buffer_bytes
        for tensor, stride in zip(self._state, self.layout.strides, strict=True):
            if stride > largest:
                raise UnsupportedError(
                    f"the state {tensor.name!r} needs {stride} bytes; "
                    f"the device's limit on one buffer is {largest}"
                )

    def lease(self, count: int) -> Lease:
        """Up to `layout.capacity` slots. With none, it still keeps a slab, for its scratch slot."""
        taken = self._take(count)
        if taken is None:
            with self._growth_lock:
                taken = self._take(count) or self._grow(count)
        slab, slots = taken
        try:
            scope = Scope(slab.scope.device)
        except BaseException:
            self._give_back(slab, slots)
            raise
        scope.defer(partial(self._give_back, slab, slots))
        return Lease(scope, slab, slots)

    def free_empty(self, keep: int = 0) -> None:
        with self._lock:
            empty = [slab for slab in self._slabs if not slab.leases][keep:]
            self._slabs = [slab for slab in self._slabs if slab not in empty]
        for slab in empty:
            slab.scope.release()

    def _take(self, count: int) -> tuple[Slab, tuple[int, ...]] | None:
        """From the oldest slab with room, so that sequences gather where they can share batches."""
        with self._lock:
            slab = next((slab for slab in self._slabs if len(slab.free) >= count), None)
            return _take_from(slab, count) if slab else None

    def _grow(self, count: int) -> tuple[Slab, tuple[int, ...]]:
        self.check_fits()
        if self._initial is None:
            self._initial = [_initial_value(each) for each in self._state]
        with self._opened.building() as scope:
            try:
                self._ledger.reserve(scope, self.layout.byte_size)
            except LimitExceededError as error:
                if not self._slabs:
                    raise
                raise LimitExceededError(
                    f"there is no room for more copies of the state, so close a sequence: {error}"
                ) from None
            slab = Slab(scope, self.layout, self._initial, self._weights)
        with self._lock:
            self._slabs.append(slab)
            return _take_from(slab, count)

    def _give_back(self, slab: Slab, slots: Sequence[int]) -> None:
        with self._lock:
            slab.free += reversed(slots)
            slab.leases -= 1
            is_empty = not slab.leases
        if is_empty:
            self.free_empty(keep=1)


def _take_from(slab: Slab, count: int) -> tuple[Slab, tuple[int, ...]]:
    slab.leases += 1
    return slab, tuple(slab.free.pop() for _ in range(count))


def _initial_value(tensor: StateTensor) -> Constant | None:
    """None for zeros, which need no copy on the device."""
    if tensor.initial is None:
        return None
    data = np.ascontiguousarray(tensor.initial).reshape(-1).view(np.uint8)
    if not data.any():
        return None
    padded = (np.pad(data, (0, -data.size % 4)) if data.size % 4 else data).data
    return Constant(hashlib.sha256(padded).hexdigest(), len(padded), lambda: padded)
