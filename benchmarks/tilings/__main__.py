"""Time the tilings of matrix products on this machine's GPU, and fit the cost model to the timings.

    python -m benchmarks.tilings take CASE... --batch 1 32 --timings mine.csv
    python -m benchmarks.tilings fit --timings mine.csv

A case is a folder with a model.vgf or model.pte of one graph, and its input_<i>.npy. `take` adds to the file.
`fit` rewrites the compiler's fitted.py. Taking more timings after a fit explores near its new choices.
"""

import argparse
import itertools
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import mean

from benchmarks.tilings import fit
from benchmarks.tilings.take import Survey
from vgfserve.compiler.schedule import fitted
from vgfserve.engine.clocks import hold_clocks
from vgfserve.runtime import list_devices


def _take(arguments: argparse.Namespace) -> None:
    """Building pipelines takes most of the time, so cases build side by side and are timed in turn."""
    spawn = multiprocessing.get_context("spawn")
    for device in list_devices():
        hold_clocks(device.uuid)
    with spawn.Manager() as manager, ProcessPoolExecutor(arguments.processes, spawn) as pool:
        turn = manager.Lock()
        surveys = [
            Survey(case, batch, arguments.spread, turn, arguments.seed)
            for case, batch in itertools.product(arguments.cases, arguments.batch)
        ]
        runs = [
            pool.submit(each.run, arguments.device, arguments.rounds, arguments.timings) for each in surveys
        ]
        for run in runs:
            run.result()


def _fit(arguments: argparse.Namespace) -> None:
    rows = fit.read_timings(arguments.timings)
    # A card that lacks a path, or timings that leave one out, keep that path's weights.
    Path(fitted.__file__).write_text(fit.as_source(fitted.WEIGHTS | fit.fit(rows)))
    print(f"Fitted {fitted.__file__} to {len(rows):,} timings. With each product held out of the fit:")
    for operand, regrets in fit.held_out_regrets(rows).items():
        print(f"  {len(regrets)} of {operand}: on average, {mean(regrets):.1%} slower than the best timed")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    commands = parser.add_subparsers(required=True)
    taking, fitting = commands.add_parser("take"), commands.add_parser("fit")
    taking.add_argument("cases", nargs="+", type=Path)
    taking.add_argument("--batch", nargs="+", type=int, default=[1, 32])
    taking.add_argument("--rounds", type=int, default=8, help="each tries another tiling for every product")
    taking.add_argument("--spread", type=float, default=0.05, help="more also tries tilings that seem slower")
    taking.add_argument("--seed", type=int, default=0)
    taking.add_argument("--device", default="gpu")
    taking.add_argument("--processes", type=int, default=4)
    for command, run in (taking, _take), (fitting, _fit):
        command.add_argument("--timings", type=Path, default=Path(__file__).with_name("timings.csv"))
        command.set_defaults(run=run)
    arguments = parser.parse_args()
    arguments.run(arguments)


if __name__ == "__main__":
    main()
