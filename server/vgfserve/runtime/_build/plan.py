"""What a compilation produced, for people and schedulers to read."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from vgfserve.compiler.program import Program
from vgfserve.runtime._workload.resources import Shape


@dataclass(frozen=True)
class Step:
    """One dispatch."""

    executable: int
    name: str
    path: str  # such as "cooperative-matrix", "map", "shader" or "data-graph"
    detail: str
    operators: tuple[str, ...]
    grid: tuple[int, int, int]
    barrier: bool  # whether it waits for the steps before it


@dataclass(frozen=True)
class Plan:
    """A workload as compiled for one batch size and set of input shapes."""

    batch: int
    input_shapes: Mapping[str, Shape]
    output_shapes: Mapping[str, Shape]
    steps: tuple[Step, ...]
    constant_bytes: int  # shared with other plans of the same compiled execution
    scratch_bytes: int
    execution_bytes: int  # what each staged execution takes, scratch included
    compile_seconds: float
    _programs: tuple[Program, ...] = field(repr=False)  # without their constants


def programs_of(plan: Plan) -> tuple[Program, ...]:
    """The compiler's program for each graph, which tells how it uses scratch memory."""
    return plan._programs
