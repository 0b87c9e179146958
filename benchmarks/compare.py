"""Measure vgf-serve, Arm's runtime and PyTorch with CUDA graphs in one run.

    python benchmarks/compare.py CASE... [--device gpu] [--batch 32] [--serve CASE] [--output DIR]

Outputs are checked before anything is timed. Writes results.md, results.json and chart.svg.
load.py describes a case folder, and make_cases.py makes some.
"""

import argparse
import json
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import arm_runtime
import load
import report
from load import Case

from vgfserve.cli.bench_engine import measure_engine
from vgfserve.runtime import CompiledExecution, Context, Session, Workload


def check_and_weigh(context: Context, case: Case, batch: int) -> dict[str, int]:
    """Checks every row of a batch in two sessions. Returns the Vulkan memory that each of them adds."""
    held = [context.memory_used]
    with (
        CompiledExecution(context, Workload.from_vgf(case.file)) as compiled,
        Session(context, compiled) as first,
        Session(context, compiled) as second,
    ):
        for session in (first, second):
            execution = session.stage(batch)
            for name, array in case.inputs.items():
                execution.inputs[name][...] = array
            execution.run()
            case.check(execution.outputs)
            held.append(context.memory_used)
    return {"first_session_bytes": held[1] - held[0], "next_session_bytes": held[2] - held[1]}


def measure_ours(context: Context, case: Case, batch: int, seconds: float) -> dict[str, Any]:
    memory = check_and_weigh(context, case, batch)
    timed = measure_engine(
        context, case.file, case.input_files, {}, {}, batch=batch, duration=seconds, profile=False
    )
    return {
        "ms": timed["engine_ms"]["p50"],
        "gpu_ms": timed["gpu_ms"]["p50"],
        "dispatches": timed["dispatches"],
        "paths": timed["paths"],
        "file_bytes": case.file.stat().st_size,
        **memory,
    }


def measure_cuda(case_name: str, batch: int, seconds: float) -> dict[str, float]:
    import cuda_graphs  # PyTorch is optional

    return cuda_graphs.measure(case_name, batch, seconds)


def add_peer(row: report.Row, peer: str, measure: Callable[[], dict[str, float]]) -> None:
    """A peer that is missing or wrong leaves a blank and its reason."""
    try:
        row[peer] = measure()
    except (ImportError, RuntimeError) as error:
        row[f"{peer}_failure"] = str(error)
        print(f"No {peer} figure for {row['case']}: {error}", file=sys.stderr)


def measure(args: argparse.Namespace) -> dict[str, Any]:
    cases = {folder.name: Case.load(folder) for folder in args.cases}
    rows = []
    with tempfile.TemporaryDirectory() as cache, Context.create(args.device, "compute", cache) as context:
        results = {"device": context.info.name, "driver": context.info.driver}
        for batch in sorted({1, *args.batch}):
            for name, case in cases.items():
                print(f"{name}, batch {batch}", file=sys.stderr)
                ours = measure_ours(context, case, batch, args.seconds)
                rows.append({"case": name, "batch": batch, "ours": ours})
    if args.serve:
        results["serving"] = load.measure(args.serve, args.device, max(args.seconds, 2))
    # Last, so that no peer holds the device while we are timed.
    for row in rows:
        if row["batch"] == 1:  # Arm's runtime cannot batch a graph
            add_peer(row, "arm", partial(arm_runtime.measure, cases[row["case"]], args.arm_runs))
    for row in rows:
        add_peer(row, "cuda", partial(measure_cuda, row["case"], row["batch"], args.seconds))
    return results | {"rows": rows}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", type=Path, nargs="+")
    parser.add_argument("--device", default="auto", help="ours alone; VK_DRIVER_FILES binds Arm's too")
    parser.add_argument("--batch", type=int, action="append", default=[], help="a batch size besides 1")
    parser.add_argument("--serve", type=Path, help="also measure this case over gRPC, as load.py does")
    parser.add_argument("--seconds", type=float, default=1, help="for each measurement")
    parser.add_argument("--arm-runs", type=int, default=20, help="runs of Arm's runtime")
    parser.add_argument("--output", type=Path, default=Path("build/benchmark"))
    args = parser.parse_args()
    args.output.mkdir(parents=True, exist_ok=True)
    results = measure(args)
    (args.output / "results.json").write_text(json.dumps(results, indent=2))
    parts = [f"{results['device']}, {results['driver']}", report.table(results["rows"])]
    if args.serve:
        parts.append(f"```\n{load.summary(results['serving'])}\n```")
    text = "\n\n".join(parts)
    (args.output / "results.md").write_text(text + "\n")
    print(text)
    report.chart(results["rows"], results["device"], args.output / "chart.svg")


if __name__ == "__main__":
    main()
