"""Times tilings where they are used: in a model, so that caches hold what they would hold there."""

import csv
import time
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from vgfserve.compiler import Budget, GraphModule, Options, read_graph
from vgfserve.compiler.compile import list_schedulers
from vgfserve.compiler.schedule.estimated import FastestScheduler, PathScheduler
from vgfserve.compiler.schedule.product import Sizes
from vgfserve.compiler.schedule.tilings import Knobs, Tiling
from vgfserve.runtime import CompiledExecution, Context, Session, Workload
from vgfserve.runtime._build.compiled import variants_of
from vgfserve.runtime._context.context import device_of
from vgfserve.runtime._workload.executables import ExecutableKind, LoweredModule
from vgfserve.runtime._workload.workload import definition_of
from vgfserve.vgf import read_vgf

FIELDS = (
    "path",
    "operand",
    "multiprocessors",
    "subgroup_size",
    *Sizes._fields,
    *Knobs._fields,
    "microseconds",
)
_RUNS, _WARM_SECONDS = 9, 0.03
_TOLERANCE = 0.05  # far above what another order of summation changes

Pick = tuple[PathScheduler[Any], Tiling]


@dataclass(frozen=True)
class Survey:
    """Each round forces another tiling on every product of a case, and so gives dozens of timings."""

    case: Path
    batch: int
    spread: float  # a tiling whose estimate is longer by this fraction is e times less likely to be tried
    turn: AbstractContextManager[Any]  # held while the device is timed or the file is written
    seed: int = 0

    def run(self, device: str, rounds: int, out: Path) -> None:
        file = next(self.case.glob("model.*"))
        workload = Workload.from_vgf(file)
        with Context.create(device, "compute") as context:
            module = _graph_of(workload, file)
            options = Options(batch=self.batch, slots=self.batch + 1)
            shapes, target = [port.shape for port in module.inputs], device_of(context).target
            schedulers = list_schedulers(module, shapes, target, options)
            samples: dict[Hashable, Iterator[Pick]] = {}  # equal products share one
            queues = [
                samples.setdefault(tuple(each.paths[0].facts().values()), self._sample(each))
                if isinstance(each, FastestScheduler)
                else iter(())
                for each in schedulers
            ]
            _, expected = self._time(context, workload, ())
            for _ in range(rounds):
                picks = [next(queue, None) for queue in queues]
                times, result = self._time(context, workload, tuple(pick and pick[1] for pick in picks))
                error = np.linalg.norm(result - expected) / np.linalg.norm(expected)
                if error <= _TOLERANCE:
                    self._record(out, [pick for pick in picks if pick], times)
                else:
                    print(f"Dropped a round of {self.case.name}, which changed its result by {error:.1%}")

    def _sample(self, scheduler: FastestScheduler) -> Iterator[Pick]:
        """The tilings in a random order, which favours those that seem fast."""
        random = np.random.default_rng([self.seed, *scheduler.paths[0].product.sizes()])
        ranked = []
        for path in scheduler.paths:
            tilings, times = path.estimates()
            if len(tilings):
                keys = np.log(times / times.min()) / self.spread - random.gumbel(size=len(times))
                ranked += [(rank, path, tilings[i]) for rank, i in enumerate(keys.argsort()[:500])]
        yield from (pick[1:] for pick in sorted(ranked, key=lambda pick: pick[0]))

    def _time(
        self, context: Context, workload: Workload, schedules: Sequence[Tiling | None]
    ) -> tuple[dict[str, list[float]], Any]:
        """The microseconds of the kernels, by the end of their descriptions, and the first result."""
        method = "forward" if (self.case / "model.pte").exists() else None
        with CompiledExecution(context, workload) as compiled, ExitStack() as stack:
            variants = variants_of(compiled)
            variants.compiler_options = replace(variants.compiler_options, schedules=tuple(schedules))
            session = stack.enter_context(Session(context, compiled))
            execution = session.stage(self.batch, profile=True, method=method)
            for number, array in enumerate(execution.inputs.values()):
                array[...] = np.load(self.case / f"input_{number}.npy")
            with self.turn:
                execution.run()
                result = next(iter(execution.outputs.values())).astype(np.float64)
                runs, end = [], time.perf_counter() + _WARM_SECONDS
                while len(runs) < _RUNS or time.perf_counter() < end:
                    execution.submit(upload=False, outputs=())
                    execution.wait()
                    runs.append(execution.step_seconds)
            times = defaultdict(list)
            for step, seconds in zip(execution.plan.steps, np.median(runs[-_RUNS:], axis=0), strict=True):
                times[step.detail.split(" ", 2)[-1]].append(seconds * 1e6)
            return times, result

    def _record(self, out: Path, picks: Sequence[Pick], times: dict[str, list[float]]) -> None:
        with self.turn, out.open("a", newline="") as file:
            writer = csv.DictWriter(file, FIELDS, lineterminator="\n")
            if file.tell() == 0:
                writer.writeheader()
            for path, tiling in picks:
                found = times[f"{path.product}, {tiling}"]
                if len(found) == 1:  # or else two products that differ in their epilogues had this tiling
                    knobs = path.knobs(tiling)._asdict()
                    writer.writerow(
                        {"path": path.path, **path.facts(), **knobs, "microseconds": f"{found[0]:.2f}"}
                    )


def _graph_of(workload: Workload, file: Path) -> GraphModule:
    steps = definition_of(workload, "forward" if file.suffix == ".pte" else None).lower(Budget()).steps
    if [step.kind for step in steps] != [ExecutableKind.GRAPH]:
        raise SystemExit(f"error: {file} is not a single graph, so its tilings cannot be forced")
    if isinstance(steps[0].module, LoweredModule):
        return steps[0].module.graph
    vgf = read_vgf(file.read_bytes())
    [segment], [code] = vgf.segments, vgf.modules
    return read_graph(code.code, code.entry_point, vgf.graph_constants(segment))
