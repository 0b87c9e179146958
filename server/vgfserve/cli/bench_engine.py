"""Timing a model file on this machine's device, with no server."""

import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from rich.filesize import decimal

from vgfserve.runtime import (
    CompiledExecution,
    Context,
    InvalidInputError,
    ModuleImplementation,
    Session,
    SessionOptions,
    StagedExecution,
    Workload,
    hosting,
)
from vgfserve.signatures import check_inputs

from .arrays import Array
from .bench_inputs import accepted, read_inputs
from .display import describe_precision, print_facts
from .errors import CommandError
from .latency import (
    describe_percentiles,
    describe_subject,
    describe_token_time,
    kernel_as_json,
    percentiles_ms,
    print_kernels,
)
from .local_model import find_method
from .options import by_executable

_MINIMUM_RUNS = 3


@dataclass(frozen=True)
class _Timer:
    session: Session
    push_constants: Mapping[str | int, bytes]
    sequences: int  # one for each row of a method that has state
    duration: float

    def runs(self, execution: StagedExecution, inputs: Mapping[str, Array]) -> Iterator[float]:
        """Seconds from submit to fence, for each run. Inputs are on the device, and outputs stay there."""
        _run_once(execution, self.push_constants, inputs)
        # The first part is not counted: a GPU takes a moment to raise its clocks.
        counted_from = time.perf_counter() + self.duration / 5
        count, end = 0, 0.0
        while True:
            with ExitStack() as stack:
                state = [stack.enter_context(self.session.sequence()) for _ in range(self.sequences)] or None
                # A program that counts its own calls fails once its cache is full, and must start again.
                is_full = False
                while not is_full:
                    if count >= _MINIMUM_RUNS and end >= counted_from + self.duration:
                        return
                    start = time.perf_counter()
                    execution.submit(self.push_constants, upload=False, outputs=(), sequences=state)
                    execution.wait()
                    end = time.perf_counter()
                    is_full = bool(state and execution.failures())
                    if end > counted_from and not is_full:
                        count += 1
                        yield end - start

    def kernels(self, execution: StagedExecution, inputs: Mapping[str, Array]) -> list[dict[str, Any]]:
        medians = np.median([execution.step_seconds for _ in self.runs(execution, inputs)], axis=0)
        return [
            kernel_as_json(step.name, step.path, step.detail, step.grid, float(seconds))
            for step, seconds in zip(execution.plan.steps, medians, strict=True)
        ]


def _run_once(
    execution: StagedExecution, push_constants: Mapping[str | int, bytes], inputs: Mapping[str, Array]
) -> None:
    for name, array in inputs.items():
        execution.inputs[name][...] = array
    execution.run(push_constants)


def _refusal(
    execution: StagedExecution, push_constants: Mapping[str | int, bytes], inputs: Mapping[str, Array]
) -> str | None:
    try:
        _run_once(execution, push_constants, inputs)
    except InvalidInputError as error:
        return str(error)
    return None


def measure_engine(
    context: Context,
    file: Path,
    input_files: list[str] | None,
    modules: Mapping[str, Path],
    push_constants: Mapping[str, bytes],
    *,
    method: str | None = None,
    shape_options: Sequence[str] = (),
    batch: int,
    duration: float,
    profile: bool,
    precision: str = "default",
) -> dict[str, Any]:
    workload = Workload.from_vgf(file)
    specs = find_method(workload, method).arguments
    bound = {name: ModuleImplementation.from_file(path) for name, path in modules.items()}
    payloads = by_executable(hosting.outline(workload, method), push_constants)
    options = SessionOptions(precision=precision)
    with (
        CompiledExecution(context, workload, modules=bound, options=options) as compiled,
        Session(context, compiled) as session,
    ):
        if batch > 1 and not hosting.is_batchable(workload, context.backend, method):
            raise CommandError("this model runs the rows of a batch in turn here, so time it at --batch 1")
        inputs = read_inputs(input_files, specs, shape_options)
        _, shapes = check_inputs(inputs, specs, CommandError)
        start = time.perf_counter()
        execution = session.stage(batch, shapes, method=method, timestamps=False)  # as a server does
        setup_seconds = time.perf_counter() - start
        inputs = accepted(inputs, partial(_refusal, execution, payloads), are_made_up=not input_files)
        sequences = batch if hosting.traits(compiled, method).uses_state else 0
        timer = _Timer(session, payloads, sequences, duration)
        engine, device_bytes = list(timer.runs(execution, inputs)), compiled.device_bytes
        execution.close()
        with session.stage(batch, shapes, method=method) as timed:
            gpu = [timed.gpu_seconds for _ in replace(timer, duration=duration / 5).runs(timed, inputs)]
        report: dict[str, Any] = {
            "model": str(file),
            "method": method,
            "sequences": timer.sequences,
            "device": context.info.name,
            "backend": context.backend,
            "precision": compiled.precision,
            "batch": batch,
            "dispatches": len(execution.plan.steps),
            "paths": dict(Counter(step.path for step in execution.plan.steps).most_common()),
            "setup_seconds": round(setup_seconds, 3),
            "device_bytes": device_bytes,
            "runs": len(engine),
            "engine_ms": percentiles_ms(engine),
            "gpu_ms": percentiles_ms(gpu),
            "rows_per_second": round(batch / float(np.median(engine)), 1),
        }
        if profile:
            report["kernels"] = timer.kernels(
                session.stage(batch, shapes, profile=True, method=method), inputs
            )
    return report


def print_engine_report(report: dict[str, Any]) -> None:
    paths = ", ".join(f"{count} {path}" for path, count in report["paths"].items())
    print_facts(
        {
            "Model": describe_subject(report),
            "Device": f"{report['device']}, {report['backend']} back end",
            **describe_precision(report["precision"]),
            "Dispatches": f"{report['dispatches']} ({paths})",
            "Set-up": f"{report['setup_seconds']:.2f} s, {decimal(report['device_bytes'])} of device memory",
            "Submit to fence": describe_percentiles(report["engine_ms"]),
            "GPU timestamps": describe_percentiles(report["gpu_ms"]),
            **describe_token_time(report, report["engine_ms"]),
            "Throughput": f"{report['rows_per_second']:,.1f} rows/s, from {report['runs']:,} runs",
        }
    )
    print_kernels(report.get("kernels", []))
