"""Measure vgf-serve, PyTorch (eager and torch.compile, as CUDA graphs) and Arm's runtime in one run.

    python benchmarks/compare.py CASE[@PRECISION]... [--device gpu] [--batch 32] [--peers none] [--serve CASE]

Outputs are checked before anything is timed. Writes results.md, results.json and chart.svg.
cases.py describes a case folder; export_cases.py and make_cases.py make some.
"""

import argparse
import json
import multiprocessing
import os
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import arm_runtime
import cuda_graphs
import load
import report
from cases import Case

from vgfserve.cli.bench_engine import measure_engine
from vgfserve.engine.clocks import hold_clocks
from vgfserve.runtime import CompiledExecution, Context, Precision, Session, SessionOptions, Workload

_PEERS = (*cuda_graphs.MODES, "arm")


class Job(NamedTuple):
    folder: Path
    precision: str
    batch: int


def check_and_weigh(device: str, cache: str, job: Job) -> dict[str, float]:
    """Checks every row of a batch in two sessions, and finds the Vulkan memory that each of them adds."""
    case, options = Case.load(job.folder), SessionOptions(precision=job.precision)
    held, errors = [], []
    with (
        Context.create(device, "compute", cache) as context,
        CompiledExecution(context, Workload.from_vgf(case.file), options=options) as compiled,
    ):
        for _ in range(2):
            execution = Session(context, compiled).stage(job.batch, method=case.method)
            for name, array in case.inputs.items():
                execution.inputs[name][...] = array
            execution.run()
            errors.append(case.check(execution.outputs))
            held.append(context.memory_used)
    return {"error": max(errors), "first_session_bytes": held[0], "next_session_bytes": held[1] - held[0]}


def measure_ours(
    context: Context, job: Job, checked: Callable[[], dict[str, float]], seconds: float
) -> dict[str, Any]:
    facts, case = checked(), Case.load(job.folder)
    choices = {"method": case.method, "batch": job.batch, "precision": job.precision}
    timed = measure_engine(
        context, case.file, case.input_files, {}, {}, **choices, duration=seconds, profile=False
    )
    return {
        "ms": timed["engine_ms"]["p50"],
        "gpu_ms": timed["gpu_ms"]["p50"],
        "dispatches": timed["dispatches"],
        "paths": timed["paths"],
        "file_bytes": case.file.stat().st_size,
        **facts,
    }


def add_figure(row: report.Row, runtime: str, measure: Callable[[], dict[str, Any]]) -> None:
    """A runtime that is missing, wrong or broken leaves a blank and its reason, and the run goes on."""
    try:
        row[runtime] = measure()
        outcome = f"{row[runtime]['ms']:.3f} ms"
    except Exception as error:
        outcome = row[f"{runtime}_failure"] = f"{type(error).__name__}: {error}"
    print(f"{row['case']}, batch {row['batch']}, {runtime}: {outcome}", file=sys.stderr, flush=True)


def measure_together(
    context: Context, cache: str, jobs: list[Job], args: argparse.Namespace
) -> list[report.Row]:
    """Everything compiles side by side, ours into the disk cache. Only then is each timed, in turn."""
    modes = [mode for mode in cuda_graphs.MODES if mode in args.peers]
    rows = []
    with ExitStack() as stack:
        peers = {
            subject: stack.enter_context(closing(cuda_graphs.Peer(*subject, modes)))
            for subject in dict.fromkeys((job.folder.name, job.batch) for job in jobs)
        }
        with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as processes:
            checks = [processes.submit(check_and_weigh, args.device, cache, job) for job in jobs]
        for peer in peers.values():
            peer.wait_until_idle()
        for job, check in zip(jobs, checks, strict=True):
            rows.append(row := {"case": job.folder.name, "precision": job.precision, "batch": job.batch})
            add_figure(row, "ours", partial(measure_ours, context, job, check.result, args.seconds))
            for mode in modes:
                add_figure(row, mode, partial(peers[job.folder.name, job.batch].measure, mode, args.seconds))
            # Arm's runtime can neither batch a graph nor run a program.
            if "arm" in args.peers and job.batch == 1 and (job.folder / "model.vgf").exists():
                add_figure(row, "arm", partial(arm_runtime.measure, Case.load(job.folder), args.arm_runs))
    return rows


def measure(args: argparse.Namespace) -> dict[str, Any]:
    jobs = [
        Job(folder, precision or args.precision, batch)
        for batch in sorted({1, *args.batch})
        for folder, precision in args.cases
    ]
    with (
        tempfile.TemporaryDirectory() as cache,
        Context.create(args.device, "compute", cache) as context,
    ):
        clocks_held, rows = hold_clocks(context.info.uuid), []
        for first in range(0, len(jobs), args.at_once):
            rows += measure_together(context, cache, jobs[first : first + args.at_once], args)
    info = context.info
    results = {"device": info.name, "driver": info.driver, "clocks_held": clocks_held, "rows": rows}
    if args.serve:
        results["serving"] = load.measure(
            args.serve, args.device, max(args.seconds, 2), precision=args.precision
        )
    return results


def _case(text: str) -> tuple[Path, str | None]:
    folder, _, level = text.rpartition("@")
    if level.lower() not in list(Precision):
        folder, level = text, ""
    if not any(Path(folder, name).is_file() for name in ("model.vgf", "model.pte")):
        raise argparse.ArgumentTypeError(f"{folder} has neither model.vgf nor model.pte")
    return Path(folder).absolute(), level.lower() or None


def _peers(text: str) -> set[str]:
    peers = set(text.lower().split(",")) - {"none"}
    if not peers.issubset(_PEERS):
        raise argparse.ArgumentTypeError(f"expected none, or some of {','.join(_PEERS)}")
    return peers


def _count(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("expected at least 1")
    return int(text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add = parser.add_argument
    add("cases", type=_case, nargs="+", help="a folder; with @fast, say, at a level of its own")
    add(
        "--device",
        default="auto",
        help="ours; CUDA_VISIBLE_DEVICES binds PyTorch's, and VK_DRIVER_FILES Arm's",
    )
    add("--batch", type=_count, action="append", default=[], help="a batch size besides 1")
    add("--precision", type=str.lower, choices=list(map(str, Precision)), default="default")
    add("--peers", type=_peers, default=set(_PEERS), help=f"none, or some of {','.join(_PEERS)}")
    add("--at-once", type=_count, default=2 * (os.cpu_count() or 1), help="rows that compile side by side")
    add("--serve", type=Path, help="also measure this VGF's case over gRPC, as load.py does")
    add("--seconds", type=float, default=1, help="for each measurement")
    add("--arm-runs", type=_count, default=20, help="runs of Arm's runtime")
    add("--output", type=Path, default=Path("build/benchmark"))
    args = parser.parse_args()
    if args.serve and not (args.serve / "model.vgf").is_file():
        parser.error(f"--serve needs a case with a VGF, which {args.serve} is not")
    args.output.mkdir(parents=True, exist_ok=True)
    results = measure(args)
    (args.output / "results.json").write_text(json.dumps(results, indent=2))
    clocks = ", with its clocks held by a CUDA context" if results["clocks_held"] else ""
    parts = [f"{results['device']}, {results['driver']}{clocks}", report.table(results["rows"])]
    if args.serve:
        parts.append(f"```\n{load.summary(results['serving'])}\n```")
    text = "\n\n".join(parts)
    (args.output / "results.md").write_text(text + "\n")
    print(text)
    try:
        report.chart(results["rows"], results["device"], args.output / "chart.svg")
    except ImportError as error:
        print(f"There is no chart: {error}", file=sys.stderr)
    if any("ours" not in row for row in results["rows"]):
        sys.exit("error: vgf-serve failed on a case; results.json has the reason")


if __name__ == "__main__":
    main()
