"""Timing a model file on this machine's device, with no server."""

import time
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from rich.filesize import decimal

from vgfserve.runtime import (
    CompiledExecution,
    Context,
    ModuleImplementation,
    Session,
    StagedExecution,
    Workload,
)

from .arrays import Array, load_arrays, random_arrays
from .display import console, print_facts, print_table
from .errors import CommandError
from .latency import describe_percentiles, percentiles_ms
from .options import by_executable

_MINIMUM_RUNS = 3


@dataclass(frozen=True)
class _Timer:
    inputs: Mapping[str, Array]
    push_constants: Mapping[int, bytes]
    duration: float

    def runs(self, execution: StagedExecution) -> Iterator[float]:
        """Seconds from submit to fence, for each run. Inputs are on the device, and outputs stay there."""
        for name, array in self.inputs.items():
            execution.inputs[name][...] = array
        execution.run(push_constants=self.push_constants)
        # The first part is not counted: a GPU takes a moment to raise its clocks.
        counted_from = time.perf_counter() + self.duration / 5
        count, end = 0, 0.0
        while count < _MINIMUM_RUNS or end < counted_from + self.duration:
            start = time.perf_counter()
            execution.submit(push_constants=self.push_constants, upload=False, outputs=())
            execution.wait()
            end = time.perf_counter()
            if end > counted_from:
                count += 1
                yield end - start

    def kernels(self, execution: StagedExecution) -> list[dict[str, Any]]:
        medians = np.median([execution.step_seconds for _ in self.runs(execution)], axis=0)
        return [
            {
                "name": step.name,
                "path": step.path,
                "detail": step.detail,
                "grid": step.grid,
                "gpu_us": round(float(seconds) * 1e6, 2),
            }
            for step, seconds in zip(execution.plan.steps, medians, strict=True)
        ]


def measure_engine(
    context: Context,
    file: Path,
    input_files: list[str] | None,
    modules: Mapping[str, Path],
    push_constants: Mapping[str, bytes],
    *,
    batch: int,
    duration: float,
    profile: bool,
) -> dict[str, Any]:
    workload = Workload.from_vgf(file)
    inputs = load_arrays(input_files, workload.inputs) if input_files else random_arrays(workload.inputs)
    rows, shapes = workload.check_inputs(inputs)
    if rows is not None:
        raise CommandError("give inputs with no batch axis; --batch repeats them")
    bound = {name: ModuleImplementation.from_file(path) for name, path in modules.items()}
    timer = _Timer(inputs, workload.check_push_constants(by_executable(workload, push_constants)), duration)
    with (
        CompiledExecution(context, workload, modules=bound) as compiled,
        Session(context, compiled) as session,
    ):
        if batch > 1 and not compiled.batchable:
            raise CommandError("this model runs the rows of a batch in turn here, so time it at --batch 1")
        start = time.perf_counter()
        execution = session.stage(batch, shapes)
        setup_seconds = time.perf_counter() - start
        engine, gpu = zip(
            *((seconds, execution.gpu_seconds) for seconds in timer.runs(execution)), strict=True
        )
        report = {
            "model": str(file),
            "device": context.info.name,
            "backend": context.backend,
            "batch": batch,
            "dispatches": len(execution.plan.steps),
            "paths": dict(Counter(step.path for step in execution.plan.steps).most_common()),
            "setup_seconds": round(setup_seconds, 3),
            "device_bytes": compiled.device_bytes,
            "runs": len(engine),
            "engine_ms": percentiles_ms(engine),
            "gpu_ms": percentiles_ms(gpu),
            "rows_per_second": round(batch / float(np.median(engine)), 1),
        }
        if profile:
            report["kernels"] = timer.kernels(session.stage(batch, shapes, profile=True))
    return report


def print_engine_report(report: dict[str, Any]) -> None:
    paths = ", ".join(f"{count} {path}" for path, count in report["paths"].items())
    print_facts(
        {
            "Model": f"{report['model']}, batch {report['batch']}",
            "Device": f"{report['device']}, {report['backend']} back end",
            "Dispatches": f"{report['dispatches']} ({paths})",
            "Set-up": f"{report['setup_seconds']:.2f} s, {decimal(report['device_bytes'])} of device memory",
            "Submit to fence": describe_percentiles(report["engine_ms"]),
            "GPU timestamps": describe_percentiles(report["gpu_ms"]),
            "Throughput": f"{report['rows_per_second']:,.1f} rows/s, from {report['runs']:,} runs",
        }
    )
    if kernels := report.get("kernels"):
        total = sum(kernel["gpu_us"] for kernel in kernels) or 1
        rows = [
            (index, k["name"], k["path"], k["detail"], f"{k['gpu_us']:.1f}", f"{k['gpu_us'] / total:.1%}")
            for index, k in enumerate(kernels)
        ]
        console.print()
        print_table((">#", "Kernel", "Path", "Detail", ">GPU µs", ">Share"), rows)
