"""Running on state: who owns a slot, and how an execution binds the slab that a batch's slots are in."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field

import numpy as np

from vgfserve.gpu.device import Scope, building
from vgfserve.gpu.memory import Need, allocate_spans
from vgfserve.gpu.submission import KEPT_RECORDINGS, Commands, Submitter
from vgfserve.runtime._build.state import Lease, Slab, StatePool
from vgfserve.runtime._context.closable import Closable, keep_alive
from vgfserve.runtime._errors import UsageError, expect
from vgfserve.runtime._execute.wiring import Launches, Wiring

_NUMBER_BYTES = 4


class StateSlot(Closable):
    """One copy of a workload's state, from its initial values.

    Closing it waits for nothing: a run in flight keeps the slot from others until its fence.
    """

    def __init__(self, scope: Scope, pool: StatePool | None) -> None:
        self._pool = pool
        self._lease = pool.lease(1) if pool else None
        if self._lease:
            scope.defer(self._lease.scope.release)
        self._has_run = False  # until then, the slot holds what its last owner left
        self._flight: Scope | None = None
        super().__init__(scope)

    @property
    def slab(self) -> Hashable:
        """Sequences can share a batch only if this is equal. It is None for a workload with no state."""
        return self._lease.slab if self._lease else None


@dataclass
class _Binding:
    """An execution's descriptors for one slab, and the keys of the recordings that use them."""

    scope: Scope
    launches: Launches
    recordings: set[Hashable] = field(default_factory=set)


class SlotRunner:
    """Submits one execution's runs on the slots that their rows name."""

    def __init__(self, scope: Scope, pool: StatePool, wiring: Wiring) -> None:
        need = Need(_NUMBER_BYTES * wiring.variant.plan.batch)
        [on_host], [on_device] = allocate_spans(scope, [need], host=True), allocate_spans(scope, [need])
        self.upload = on_host, on_device  # every recording begins with this copy
        self._device = scope.device
        self._pool = pool
        self._wiring = wiring
        self._bindings: dict[Slab, _Binding] = {}
        scope.defer(self._release_bindings)

    def has_bound(self, slab: Hashable) -> bool:
        return slab in self._bindings

    def submit(
        self,
        submitter: Submitter,
        job: Hashable,
        record: Callable[[Hashable, Launches], None],
        sequences: Sequence[StateSlot] | None,
        rows: int,
    ) -> Scope:
        """With no `sequences`, the rows borrow slots. Release the result once the run has finished."""
        if sequences:
            leases = self._leases_of(sequences)
            fresh = [lease for lease, each in zip(leases, sequences, strict=True) if not each._has_run]
        else:
            # With no scratch slot, even a rehearsal needs an ordinary one.
            leases = fresh = [self._pool.lease(1 if self._pool.layout.scratch is None else rows)]
        try:
            slab = leases[0].slab
            binding, key = self._bind(slab, submitter), (job, slab)
            if not submitter.has(key):
                record(key, binding.launches)
                binding.recordings = {*filter(submitter.has, binding.recordings), key}
            self._write_numbers([slot for lease in leases for slot in lease.slots])
            resets = [each for lease in fresh for slot in lease.slots for each in slab.reset_commands(slot)]
            return self._launch(submitter, key, resets, leases, sequences or ())
        finally:
            if not sequences:
                leases[0].scope.release()

    def _leases_of(self, sequences: Sequence[StateSlot]) -> list[Lease]:
        leases = []
        for each in sequences:
            expect(each, StateSlot, "give the results of `Session.sequence` as the sequences")
            each._check_open()
            if each._pool is not self._pool or each._lease is None:
                raise UsageError("a sequence belongs to another CompiledExecution")
            if each._flight and not each._flight.closed:
                raise UsageError("a sequence has a run in flight; wait() for that execution first")
            leases.append(each._lease)
        if len(set(sequences)) < len(sequences):
            raise UsageError("a sequence can have only one row in a batch")
        if any(lease.slab is not leases[0].slab for lease in leases):
            raise UsageError("the sequences of one batch must have the same `slab`")
        return leases

    def _write_numbers(self, slots: Sequence[int]) -> None:
        """All of them, since a number that is left from an earlier run would be another sequence's."""
        numbers = self.upload[0].mapped.view(np.int32)
        numbers[: len(slots)] = slots
        numbers[len(slots) :] = self._pool.layout.scratch or 0

    def _launch(
        self,
        submitter: Submitter,
        key: Hashable,
        resets: Sequence[Commands],
        leases: Sequence[Lease],
        sequences: Sequence[StateSlot],
    ) -> Scope:
        # A context that closes destroys its newest scopes first, so this one waits before a slab is freed.
        with building(self._device) as flight:
            if not all(keep_alive(each, flight) for each in sequences):
                raise UsageError("a sequence was closed while it was being submitted")
            if not sequences:  # which keep their own leases
                flight.hold(leases[0].scope)
            flight.defer(submitter.fence.drain)
            submitter.submit(key, resets)
        for each in sequences:
            each._has_run, each._flight = True, flight
        return flight

    def _bind(self, slab: Slab, submitter: Submitter) -> _Binding:
        if slab not in self._bindings:
            for freed in [each for each in self._bindings if each.scope.closed]:
                old = self._bindings.pop(freed)
                for key in old.recordings:
                    submitter.forget(key)
                old.scope.release()
            with building(self._device) as scope:
                launches = self._wiring.launches_with_state(scope, slab.spans, self.upload[1])
            self._bindings[slab] = _Binding(scope, launches)
            submitter.capacity = KEPT_RECORDINGS * len(self._bindings)
        return self._bindings[slab]

    def _release_bindings(self) -> None:
        for binding in self._bindings.values():
            binding.scope.release()
