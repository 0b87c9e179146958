"""An `Engine` that needs no device."""

import asyncio
import os
import pickle
import time
from collections import Counter
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import ml_dtypes  # noqa: F401 (NumPy then knows its types by name)
import numpy as np

from tests.support.stand_in_models import StandInModel
from tests.support.stand_in_programs import StandInProgram, is_program
from vgfserve.engine.service import EngineService
from vgfserve.errors import (
    CancelledError,
    ExpiredError,
    LimitError,
    PreconditionError,
    SequenceEndedError,
    ServiceError,
    as_service_error,
)
from vgfserve.protocol.counts import COMPILE_SECONDS, Histogram
from vgfserve.protocol.engine import Device, EngineStatus, Profile, SequenceEnd
from vgfserve.protocol.process import run_child
from vgfserve.protocol.requests import Result
from vgfserve.store.manifests import Manifest
from vgfserve.store.references import Reference


@dataclass
class Sequence:
    model: StandInModel | StandInProgram
    state: dict  # arrays by name
    feedback: dict | None = None
    end: SequenceEnd | None = None


class StandInEngine:
    """Runs one request at a time, in order. tests/support/stand_in.py lists the faults that it obeys."""

    device = Device("stand-in", "cpu", "NumPy", "1.3.0", 1 << 30, False, "compute")

    def __init__(self, faults, _device, settings, store, observer, live_sequences, activities):
        self._faults, self._settings, self._store, self._observer = faults, settings, store, observer
        self._models, self._sequences = {}, {}
        self._ended = Counter()
        self._waiting = {}  # by ticket: the request, its model and its sequence
        self._has_work = asyncio.Event()
        self._live_sequences, self._activities = live_sequences, activities
        if self._is_set("no-device"):
            raise PreconditionError("there is no device")
        if self._is_set("other-device"):
            self.device = self.device._replace(name="another", uuid="another")
        self._worker = asyncio.create_task(self._work())

    def deliver_to(self, receive):
        self._deliver = receive

    async def describe(self, digest):
        self._note("describes")
        return self._read(digest, None).description

    async def load(self, digest, staged=None, warmup=None):
        model = self._open(digest, staged)
        if warmup:
            self._record("warmups", (digest, warmup))
            await self._wait_out("slow-build", "held-builds")
            if self._is_set("crash-warming"):
                with self._activities.building.of(digest):
                    os._exit(70)
            if self._is_set("no-memory"):
                raise MemoryError
            model.build(())
        return model.description

    def expect_traffic(self, digest):
        """It has no batch sizes to build."""

    def unload(self, digest):
        self._models.pop(digest, None)

    def isolate(self, digests):
        """It runs every request alone."""

    async def output_shapes(self, digest, method, shapes):
        model = self._open(digest)
        await self._wait_out("slow-build", "held-builds")
        return model.output_shapes(shapes)

    async def profile(self, digest, method, batch_size, shapes):
        """It has no kernels."""
        self._open(digest)
        return Profile((), 0.0, batch_size)

    def submit(self, request):
        self._note("submits")
        if self._is_set("record"):
            self._record(
                "requests", replace(request, memory=bytes(request.memory[: request.layout.input_bytes]))
            )
        try:
            sequence = self._sequences[request.sequence] if request.sequence else None
            model = sequence.model if sequence else self._open(request.model.digest)
        except ServiceError as error:
            self._deliver(Result(request.ticket, error))
        else:
            self._waiting[request.ticket] = request, model, sequence
            self._has_work.set()

    def cancel(self, ticket):
        if waiting := self._waiting.pop(ticket, None):
            self._end(waiting[2], SequenceEnd.CANCELLED)
            self._deliver(Result(ticket, CancelledError()))

    async def open_sequence(self, sequence, digest):
        model = self._open(digest)
        if not self._live_sequences.add_within(1, self._settings.max_sequences):
            raise LimitError("too many sequences are open (--max-sequences)")
        self._sequences[sequence] = Sequence(model, dict(model.initial_state))

    def open_feedback(self, sequence, digest, feedback):
        self._sequences[sequence] = Sequence(self._open(digest), {}, feedback)

    def is_sequence_open(self, sequence):
        return sequence in self._sequences and not self._sequences[sequence].end

    def close_sequence(self, sequence):
        self._end(self._sequences.pop(sequence, None), SequenceEnd.CLOSED)

    async def status(self):
        if self._is_set("expire"):
            for sequence in self._open_sequences():
                self._end(sequence, SequenceEnd.EXPIRED)
        open_count = len(self._open_sequences())
        held = {each.model.description.digest for each in self._sequences.values() if not each.end}
        return EngineStatus(
            open_models=frozenset(self._models),
            resident_models=frozenset(self._models),
            queue_depth=len(self._waiting),
            cache_models=len(held.union(self._models)),
            cache_bytes=0,
            cache_limit_bytes=self.device.memory_bytes,
            cache_hits=0,
            cache_misses=0,
            cache_evictions=0,
            compile_seconds=Histogram(COMPILE_SECONDS),
            memory_used=0,
            sequences_open=open_count,
            sequences_started=open_count + self._ended.total(),
            sequences_ended=self._ended.copy(),
        )

    def drain(self):
        """It builds nothing unasked."""

    def _open_sequences(self):
        return [each for each in self._sequences.values() if not (each.end or each.feedback)]

    def _end(self, sequence, reason):
        if sequence and not (sequence.end or sequence.feedback):
            sequence.end = reason
            self._ended[reason] += 1
            self._live_sequences.add(-1)

    def _open(self, digest, staged=None):
        if digest not in self._models:
            self._models[digest] = self._read(digest, staged)
        return self._models[digest]

    def _read(self, digest, staged):
        if not staged:
            self._store.find(Reference(digest=digest))
        manifest = Manifest.decode(staged.manifest) if staged else self._store.manifests.read(digest)

        def read(blob):
            with self._store.blobs.open(blob, staged.paths.get(blob) if staged else None) as file:
                return file.read()

        modules = {module.name: len(read(module.digest)) for module in manifest.modules}
        if is_program(file := read(manifest.file)):
            return StandInProgram(digest, file)
        return StandInModel(digest, file, modules, self._settings.max_batch_size)

    async def _work(self):
        while True:
            await self._has_work.wait()
            await self._wait_out("slow-device", "held-waits")
            if not self._waiting:
                self._has_work.clear()
            else:
                request, model, sequence = self._waiting.pop(next(iter(self._waiting)))
                with self._activities.running.of(request.model.digest):
                    self._obey_faults(request.model.digest)
                    self._deliver(self._run(request, model, sequence))
                del request, model, sequence
                await asyncio.sleep(0)

    def _obey_faults(self, digest):
        self._record("runs", (os.getpid(), digest))
        if self._is_set("lose-once"):
            (self._faults / "lose-once").unlink()
            self._observer.device_lost("the device was lost", "")
        if self._is_set(f"hang-{digest}"):
            self._observer.device_lost("the device hung", digest)
        if self._is_set(f"crash-{digest}"):
            os._exit(70)

    def _run(self, request, model, sequence):
        started = time.monotonic()
        try:
            if sequence and sequence.end:
                raise SequenceEndedError(f"the sequence has ended: {sequence.end}")
            if started > request.deadline:
                raise ExpiredError("the request's deadline passed while it waited")
            model.build(request.layout.shapes)
        except ServiceError as error:
            return Result(request.ticket, error)
        try:
            compute(request, model, sequence)
        except Exception as error:
            self._end(sequence, SequenceEnd.FAILED)
            return Result(request.ticket, as_service_error(error))
        rows, ended = request.layout.rows, time.monotonic()
        self._observer.batch_ran(request.model, rows, ended - started)
        times = started - request.arrived, ended - started, ended - request.arrived
        return Result(request.ticket, None, *times, rows)

    def _is_set(self, fault):
        return (self._faults / fault).exists()

    async def _wait_out(self, fault, counter):
        if self._is_set(fault):
            self._note(counter)
        while self._is_set(fault):
            await asyncio.sleep(0.005)

    def _note(self, counter):
        with (self._faults / counter).open("ab") as file:
            file.write(b"x")

    def _record(self, name, value):
        with (self._faults / name).open("ab") as file:
            file.write(pickle.dumps(value))


def compute(request, model, sequence):
    layout, method = request.layout, model.description.method(request.method)
    shapes = {spec.name: spec.shape for spec in method.inputs} | dict(layout.shapes)
    dtypes = {spec.name: spec.dtype for spec in method.inputs}
    given, start = {}, 0
    for name, size in layout.inputs:
        given[name] = np.ndarray((layout.rows, *shapes[name]), dtypes[name], request.memory, start)
        start += size * layout.rows
    feedback = (sequence and sequence.feedback) or {}
    rows = []
    for row in range(layout.rows):
        state = sequence.state if sequence else dict(model.initial_state)
        inputs = {name: state.get(name, np.zeros(shapes[name], dtypes[name])) for name in feedback}
        inputs |= {name: array[row, ...] for name, array in given.items()}
        results = model.run(request.method, [inputs[name] for name in dtypes], request.push_constants, state)
        rows.append({spec.name: array for spec, array in zip(method.outputs, results, strict=True)})
        state.update({name: rows[0][output] for name, output in feedback.items()})
    outputs = b"".join(row[name].tobytes() for name in layout.outputs for row in rows)
    request.memory[layout.input_bytes :] = outputs


def serve(faults):
    """An engine's whole process. The real engine and the runtime are never imported."""
    run_child(partial(EngineService, partial(StandInEngine, Path(faults))))
