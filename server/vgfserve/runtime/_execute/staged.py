"""The hot path: write into mapped memory, submit, wait, read from mapped memory."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from functools import partial
from itertools import count
from typing import Any, NamedTuple

from numpy.typing import NDArray

from vgfserve.gpu.commands import Recorder
from vgfserve.gpu.device import Queue, Scope
from vgfserve.gpu.memory import Need, Span, allocate_spans
from vgfserve.gpu.submission import Part, Stopwatch
from vgfserve.runtime._build.state import StatePool
from vgfserve.runtime._errors import InvalidInputError, UnsupportedError, UsageError
from vgfserve.runtime._execute.execution import Execution
from vgfserve.runtime._execute.slots import SlotRunner, StateSlot
from vgfserve.runtime._execute.wiring import Launches, Wiring, input_storages
from vgfserve.runtime._workload.resources import Resource, as_array, padded_strides
from vgfserve.runtime._workload.workload import PushConstants, check_names, checked_push_constants
from vgfserve.signatures import describe

Copies = Sequence[tuple[Span, Span]]

# Below this, handing over between queues takes longer than the copy that it would hide.
_COPY_ENGINE_BYTES = 1 << 20
_NONE: frozenset[Any] = frozenset()


class _Job(NamedTuple):
    """The key of a recording. Arguments that mean the same, in whatever order, make equal jobs."""

    outputs: frozenset[str]
    upload: bool
    push_constants: frozenset[tuple[int, bytes]]
    feedback: frozenset[tuple[str, str]]


class StagedExecution(Execution):
    """An execution with its own device memory, and host arrays that it copies to and from.

    `inputs` and `outputs` are arrays over mapped memory, each shaped (batch, *shape). Leave them alone while
    a run is in flight. Rows never affect each other, so unused ones may hold anything.
    """

    def __init__(
        self,
        scope: Scope,
        wiring: Wiring,
        state: StatePool | None,
        *,
        clears: bool,
        profile: bool,
        timestamps: bool,
    ) -> None:
        """Use `Session.stage`."""
        method = self._method = wiring.variant.method
        self._input_storages = input_storages(method)
        plan = wiring.variant.plan
        self.batch: int = plan.batch
        self.device_bytes: int = plan.execution_bytes
        sides = (*method.arguments, *method.results)
        spans = allocate_spans(scope, [Need(wiring.size_of(resource)) for resource in sides], host=True)
        for span in spans:
            span.mapped[:] = 0
        self._uploads = dict(zip(method.arguments, spans, strict=False))
        self._downloads = dict(zip(method.results, spans[len(method.arguments) :], strict=True))
        self.inputs, self.outputs = _arrays(wiring, self._uploads), _arrays(wiring, self._downloads)
        scope.defer(self.inputs.clear)
        scope.defer(self.outputs.clear)
        self._slots = SlotRunner(scope, state, wiring) if state else None
        self._clears = clears
        self._profile = profile
        self._pushes = any(executable.push_constant_size for executable in method.steps)
        self._output_names = tuple(self.outputs)
        self._input_count = len(self.inputs)
        self._plain_job = _Job(frozenset(self.outputs), self._input_count > 0, _NONE, _NONE)
        self._has_run = False
        self._stopwatch = Stopwatch(scope, len(plan.steps) + 2 if profile else 2) if timestamps else None
        super().__init__(scope, wiring)
        if not self._pushes and not state:
            self._record(self._plain_job)

    @property
    def gpu_seconds(self) -> float:
        """The device's time for the last run, without uploads and downloads. 0 if it has no timestamps."""
        self._check_idle()
        if not self._stopwatch:
            raise UsageError("an execution staged with timestamps=False is not timed")
        return sum(self._stopwatch.intervals())

    @property
    def step_seconds(self) -> tuple[float, ...]:
        """The device's time for each of `plan.steps` in the last run."""
        self._check_idle()
        if not (self._stopwatch and self._profile):
            raise UsageError("steps are timed only in an execution staged with profile=True")
        return tuple(self._stopwatch.intervals()[:-1])

    def submit(
        self,
        push_constants: PushConstants | None = None,
        feedback: Mapping[str, str] | None = None,
        outputs: Collection[str] | None = None,
        upload: bool = True,
        *,
        sequences: Sequence[StateSlot] | None = None,
        rows: int | None = None,
    ) -> None:
        """Start a run. Commands are recorded for each combination of arguments, and the last four replayed.

        `feedback` maps inputs to the outputs of the previous run that they take, on the device. `outputs`
        names those to download; the default is all. With `upload` off, inputs stay as they are on the device.

        The first rows run on the state of `sequences`, one each. Without them, the first `rows` rows, by
        default all, start from the initial state. Any others are padding, which has no `failures`.
        """
        self._check_idle()
        used = self.batch if sequences is None and rows is None else self._used_rows(sequences, rows)
        is_all = outputs is None or (type(outputs) is tuple and outputs == self._output_names)
        if self._pushes or push_constants or feedback or not upload or not is_all:
            job = self._job_for(push_constants, feedback, outputs, upload)
        else:
            job = self._plain_job
        if not self._slots and not self._submitter.has(job):
            self._record(job)
        if feedback and not self._has_run:
            raise UsageError("there is no earlier run to take feedback from; give every input the first time")
        if self._slots:
            record = partial(self._record_with_state, job, self._slots.upload)
            self._flight = self._slots.submit(self._submitter, job, record, sequences, used)
        else:
            self._submitter.submit(job)
        self._rows = used
        self._has_run = True

    def run(
        self,
        push_constants: PushConstants | None = None,
        feedback: Mapping[str, str] | None = None,
        outputs: Collection[str] | None = None,
        upload: bool = True,
        timeout: float | None = None,
        *,
        sequences: Sequence[StateSlot] | None = None,
        rows: int | None = None,
    ) -> None:
        """`submit`, then `wait`, then raise the first of any `failures`."""
        self.submit(push_constants, feedback, outputs, upload, sequences=sequences, rows=rows)
        self.wait(timeout)
        self._raise_failure()

    def _job_for(
        self,
        push_constants: PushConstants | None,
        feedback: Mapping[str, str] | None,
        outputs: Collection[str] | None,
        upload: bool,
    ) -> _Job:
        pushed = (
            checked_push_constants(self._method, push_constants) if self._pushes or push_constants else None
        )
        fed = frozenset(feedback.items()) if feedback else _NONE
        return _Job(
            self._plain_job.outputs if outputs is None else frozenset(outputs),
            len(fed) < self._input_count if upload else False,  # inputs that are fed are never uploaded
            frozenset(pushed.items()) if pushed else _NONE,
            fed,
        )

    def _used_rows(self, sequences: Sequence[StateSlot] | None, rows: int | None) -> int:
        if sequences is not None and rows is not None:
            raise UsageError("give either `sequences` or `rows`, not both")
        used = len(sequences or ()) if rows is None else rows
        if not 0 <= used <= self.batch:
            raise UsageError(f"{used} rows do not fit a batch of {self.batch}")
        return used

    def _record(self, job: _Job) -> None:
        device = self._scope.device
        carried, uploads, downloads = self._copies(job)
        # Large copies go to the copy engines, where they overlap other executions' kernels.
        before, after = _on_engine(device.upload_queue, uploads), _on_engine(device.download_queue, downloads)
        main = partial(
            self._write,
            job,
            None,
            carried if before else [*carried, *uploads],
            [] if after else downloads,
        )
        self._submitter.record(job, [*before, (device.queue, main), *after])

    def _record_with_state(
        self, job: _Job, slot_numbers: tuple[Span, Span], key: Hashable, launches: Launches
    ) -> None:
        """On the main queue alone: a sequence's next call waits for this one, so copies overlap nothing."""
        carried, uploads, downloads = self._copies(job)
        write = partial(self._write, job, launches, [slot_numbers, *carried, *uploads], downloads)
        self._submitter.record(key, [(self._scope.device.queue, write)])

    def _copies(self, job: _Job) -> tuple[Copies, Copies, Copies]:
        """The feedback, the uploads and the downloads."""
        on_device = self._wiring.bytes_of
        check_names(job.outputs, self._method.results, "output", complete=False)
        fed = dict(job.feedback)
        carried = self._feedback_copies(fed)
        uploads = [
            (span, on_device(resource))
            for resource, span in self._uploads.items()
            if job.upload and resource.name not in fed
        ]
        downloads = [
            (on_device(resource), span)
            for resource, span in self._downloads.items()
            if resource.name in job.outputs
        ]
        return carried, uploads, [*downloads, *self._flag_copies]

    def _write(
        self, job: _Job, launches: Launches | None, uploads: Copies, downloads: Copies, recorder: Recorder
    ) -> None:
        # No barrier comes first: the host has waited for this execution's last run. Others share only state,
        # and the barrier after the uploads, which then include the slot numbers, waits for their runs too.
        for source, destination in uploads:
            recorder.copy(source, destination)
        recorder.finish_earlier()
        if self._clears:
            self._clear(recorder)
        stopwatch, marks = self._stopwatch, count(1)

        def mark() -> None:
            if stopwatch:
                stopwatch.mark(recorder, next(marks))

        if stopwatch:
            stopwatch.start(recorder)
        after_step = mark if self._profile else None
        self._wiring.record(recorder, dict(job.push_constants), launches=launches, after_step=after_step)
        mark()
        if downloads:
            recorder.finish_earlier()
        if stopwatch:
            stopwatch.publish(recorder)
        _copy_for_host(downloads, recorder)

    def _clear(self, recorder: Recorder) -> None:
        """Whatever a shader reads but did not write must not be an earlier request's data."""
        for storage, hub in self._wiring.hubs.items():
            kept = (
                self._wiring.size_of(self._input_storages[storage]) if storage in self._input_storages else 0
            )
            if size := (hub.size - kept) // 4 * 4:
                recorder.zero(hub.part(kept, size))

    def _feedback_copies(self, feedback: Mapping[str, str]) -> list[tuple[Span, Span]]:
        method, shapes = self._method, self._wiring.variant.shapes
        check_names(feedback, method.arguments, "input", complete=False)
        check_names(list(feedback.values()), method.results, "output", complete=False)
        outputs = {resource.name: resource for resource in method.results}
        copies = []
        for target in method.arguments:
            if target.name in feedback:
                source = outputs[feedback[target.name]]
                given, wanted = (describe(each.dtype, shapes[each]) for each in (source, target))
                if given != wanted or padded_strides(source, shapes[source]) != padded_strides(
                    target, shapes[target]
                ):
                    raise InvalidInputError(
                        f"output {source.name!r} is {given} and cannot be fed to input {target.name!r}, "
                        f"which is {wanted}: their types, shapes and strides must be equal"
                    )
                sharer = self._input_storages.get(method.storage_of[source])
                if sharer is None:
                    copies.append((self._wiring.bytes_of(source), self._wiring.bytes_of(target)))
                elif sharer is not target:
                    raise UnsupportedError(
                        f"output {source.name!r} shares its storage with input {sharer.name!r}, "
                        "and can feed no other"
                    )
        return copies


def has_bound(execution: StagedExecution, slab: Hashable) -> bool:
    return execution._slots is None or execution._slots.has_bound(slab)


def _arrays(wiring: Wiring, spans: Mapping[Resource, Span]) -> dict[str, NDArray[Any]]:
    shapes, batch = wiring.variant.shapes, wiring.variant.plan.batch
    return {each.name: as_array(span.mapped, each, shapes[each], batch) for each, span in spans.items()}


def _on_engine(queue: Queue | None, copies: Copies) -> list[Part]:
    if queue is None or sum(source.size for source, _ in copies) < _COPY_ENGINE_BYTES:
        return []
    return [(queue, partial(_copy_for_host, copies))]


def _copy_for_host(copies: Copies, recorder: Recorder) -> None:
    for source, destination in copies:
        recorder.copy(source, destination)
    recorder.show_to_host()
