"""Runs a problem on a device, as a model would run, and compares the results with its answer."""

from dataclasses import dataclass

import numpy as np

from vgfserve.compiler.aten.tensor import Tensor
from vgfserve.compiler.element_types import FP16, FP32, INT8, INT16, INT32, INT64
from vgfserve.compiler.ir import Graph, Node
from vgfserve.runtime import (
    CompiledExecution,
    Context,
    DeviceError,
    DeviceTimeoutError,
    Session,
    StateTensor,
    Step,
    Workload,
    WorkloadError,
)
from vgfserve.runtime.hosting import workload_of_nodes
from vgfserve.selftest.problem import REQUESTS, Array, Problem

_TIMEOUT_SECONDS = 60
_TYPES = {each.numpy: each for each in (INT8, INT16, INT32, INT64, FP16, FP32)}


@dataclass(frozen=True)
class Outcome:
    problem: str
    steps: tuple[Step, ...]  # those that failed, if any did, and else all that ran
    fault: str  # empty if every answer was right

    @property
    def families(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(step.path for step in self.steps))


def workload_of(problem: Problem) -> Workload:
    inputs = [Node("INPUT", _TYPES[x.dtype], x.shape[1:]) for x in problem.arguments]
    state = [
        Node("STATE", _TYPES[x.dtype], x.shape, attributes={"index": index})
        for index, x in enumerate(problem.state)
    ]
    roots = tuple(each.node for each in problem.graph(*map(Tensor.of, inputs + state)))
    count = len(roots) - len(state)
    graph = Graph(tuple(inputs), roots[:count], None, tuple(state), roots[count:])
    initial = [StateTensor(f"state {index}", x.dtype, x.shape, x) for index, x in enumerate(problem.state)]
    return workload_of_nodes(problem.name, graph, initial)


def try_problem(context: Context, problem: Problem, batches: tuple[int, ...]) -> Outcome:
    """Each batch size has kernels of its own. After a hang, the context is lost."""
    with np.errstate(all="ignore"):
        requests = [problem.answer(*each, *problem.state) for each in zip(*problem.arguments, strict=True)]
    answers = [np.stack(each) for each in zip(*requests, strict=True)]
    ran: list[Step] = []
    with CompiledExecution(context, workload_of(problem)) as compiled, Session(context, compiled) as session:
        for batch in batches:
            rows = np.arange(batch) % REQUESTS
            steps: tuple[Step, ...] = ()
            try:
                steps = compiled.compile(batch).steps
                results = session.call(*(x[rows] for x in problem.arguments), timeout=_TIMEOUT_SECONDS)
                fault = _first_fault(results, [answer[rows] for answer in answers], problem.tolerance)
            except (DeviceError, WorkloadError) as error:
                if isinstance(error, DeviceTimeoutError):
                    context.abandon()
                fault = str(error)
            if fault:
                return Outcome(problem.name, steps, f"at batch {batch}, {fault}")
            ran += steps
    return Outcome(problem.name, tuple(ran), "")


def _first_fault(results: tuple[Array, ...], answers: list[Array], tolerance: float) -> str:
    for number, (result, answer) in enumerate(zip(results, answers, strict=True)):
        if tolerance:
            is_right = abs(result - answer) <= tolerance * np.maximum(abs(answer), 1)
        else:
            is_right = (result == answer) | (np.isnan(result) & np.isnan(answer))
        if not is_right.all():
            place = np.unravel_index(is_right.argmin(), is_right.shape)
            return (
                f"{np.count_nonzero(~is_right)} of {result.size} elements of result {number} are wrong; "
                f"{list(map(int, place))} is {result[place]}, not {answer[place]}"
            )
    return ""
