"""What the server and the commands need of the runtime beyond its public names. Internal to this project.

As elsewhere, a `method` of None or "" is what `Session.run` runs.
"""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from threading import Event
from typing import NamedTuple

from vgfserve.compiler import Budget, CompileInterruptedError, Target, aten
from vgfserve.compiler.ir import Graph
from vgfserve.gpu.fence import POLL_SECONDS
from vgfserve.runtime._build.compiled import CompiledExecution, precision_on, variants_of
from vgfserve.runtime._build.options import Limits
from vgfserve.runtime._build.plan import Plan, programs_of
from vgfserve.runtime._build.shapes import InputShapes
from vgfserve.runtime._build.variants import INTERRUPTED, NEEDS_COMPUTE, budget_of
from vgfserve.runtime._context.closable import check_open, keep_alive
from vgfserve.runtime._context.context import Context, device_of
from vgfserve.runtime._errors import InvalidWorkloadError, UnsupportedError, UsageError
from vgfserve.runtime._execute.slots import StateSlot
from vgfserve.runtime._execute.staged import StagedExecution, has_bound
from vgfserve.runtime._execute.wiring import check_stageable
from vgfserve.runtime._workload.executables import ExecutableKind
from vgfserve.runtime._workload.graph_importer import import_nodes
from vgfserve.runtime._workload.model import (
    Definition,
    Interface,
    Method,
    ProgramMethod,
    Signature,
    StateTensor,
)
from vgfserve.runtime._workload.workload import Workload, definition_of, model_of

__all__ = [
    "POLL_SECONDS",
    "CompileInterruptedError",
    "Refusal",
    "StateSlot",
    "StepOutline",
    "Traits",
    "check_methods",
    "check_without_shapes",
    "forget_variant",
    "free_variants",
    "hash_graphs",
    "interruptible",
    "is_batchable",
    "is_long",
    "is_whole_program",
    "open_slot",
    "outline",
    "precision_on",
    "programs_of",
    "refusals",
    "signature",
    "submits_quickly",
    "target_of",
    "traits",
    "trial_workload",
    "warnings",
    "workload_of_nodes",
]


class Refusal(NamedTuple):
    method: str  # empty if it is about all of them
    reason: str

    def __str__(self) -> str:
        return f"method {self.method!r}: {self.reason}" if self.method else self.reason


class StepOutline(NamedTuple):
    name: str
    is_graph: bool
    push_constant_bytes: int


class Traits(NamedTuple):
    uses_state: bool
    has_checks: bool  # whether a row can have `failures`
    largest_batch: int | None  # None if only memory limits it


def is_whole_program(workload: Workload) -> bool:
    """Whether it is an ExecuTorch program that is more than one VGF, so that `run` too needs lowering."""
    return not isinstance(model_of(workload).default, Method)


def signature(workload: Workload, method: str | None = None) -> Signature:
    """Two names of one method give the same object. Raises InvalidInputError if there is no such method."""
    return definition_of(workload, method)


def outline(workload: Workload, method: str | None = None) -> list[StepOutline]:
    """A method's steps, without lowering it: for a program's, one graph and then any shaders."""
    definition = definition_of(workload, method)
    if isinstance(definition, ProgramMethod):
        shaders = (StepOutline(name, False, 0) for name in definition.shaders)
        return [StepOutline(definition.name, True, 0), *shaders]
    return [
        StepOutline(step.name, step.kind is ExecutableKind.GRAPH, step.push_constant_size)
        for step in definition.lower(Budget()).steps
    ]


def warnings(workload: Workload, backend: str = "compute") -> tuple[str, ...]:
    """What a user would not expect, such as `run`'s names contradicting an ExecuTorch program's own."""
    interface = model_of(workload).interface
    contradiction = interface.contradiction
    if contradiction and not interface.unreadable:
        where = "" if backend == "compute" else ", but only on the compute back end (--backend compute)"
        contradiction += f". `call` takes and gives what the exported function does{where}"
    uncallable = interface.unreadable and f"`call` cannot run it: {interface.unreadable}"
    return tuple(filter(None, [contradiction, *interface.warnings, uncallable]))


def refusals(workload: Workload, backend: str = "compute", limits: Limits | None = None) -> list[Refusal]:
    """All that keeps `call` from running any method of an ExecuTorch program, whatever the device.

    It lowers the methods, which later builds then need not do. A whole program that is malformed, or over
    the limits, raises instead.
    """
    interface = model_of(workload).interface
    if interface.unreadable:
        return [Refusal("", interface.unreadable)]
    methods = [each for each in interface.methods.values() if isinstance(each, ProgramMethod)]
    found = [Refusal("", NEEDS_COMPUTE)] if methods and backend != "compute" else []
    for method in methods:
        try:
            method.lower(budget_of(limits or Limits()))
        except (UnsupportedError, InvalidWorkloadError) as error:
            if isinstance(error, InvalidWorkloadError) and is_whole_program(workload):
                raise
            found += [Refusal(method.name, reason) for reason in _reasons(error.__cause__ or error)]
    return found


def check_methods(workload: Workload, backend: str, limits: Limits | None = None) -> None:
    """Raise one error that lists all the `refusals`."""
    if found := refusals(workload, backend, limits):
        raise UnsupportedError("".join(["the program cannot run:", *(f"\n- {each}" for each in found)]))


def trial_workload(workload: Workload) -> Workload:
    """With one workgroup for each shader, so that a run is brief even if zeros make no sense to it."""
    model = model_of(workload)
    if isinstance(model.default, Method) and model.default.graph_only:
        return workload

    def read_interface() -> Interface:
        methods = model.interface.methods.items()
        brief = {
            name: default if default and each is model.default else _brief(each) for name, each in methods
        }
        return model.interface._replace(methods=brief)

    default = model.default and _brief(model.default)
    return Workload(replace(model, default=default, read_interface=read_interface))


def workload_of_nodes(name: str, graph: Graph, state: Sequence[StateTensor]) -> Workload:
    """For a context with no disk cache, which would know the graph by its name alone."""
    return Workload(import_nodes(name, graph, state))


def target_of(context: Context) -> Target:
    """All that the compiler knows of the device."""
    return device_of(context).target


def is_batchable(workload: Workload, backend: str, method: str | None = None) -> bool:
    """What `CompiledExecution.batchable` will say on this back end. It needs no device."""
    return definition_of(workload, method).is_batchable(backend)


def traits(compiled: CompiledExecution, method: str | None = None) -> Traits:
    """It lowers the method, unless a build has."""
    variants, definition = variants_of(compiled), definition_of(compiled.workload, method)
    lowered = variants.builder.lower(definition)
    return Traits(lowered.uses_state, bool(lowered.checks), variants.largest_batch(definition))


def open_slot(compiled: CompiledExecution) -> StateSlot:
    """A sequence with no session, for `StagedExecution.submit`. It may have to allocate a slab."""
    with device_of(compiled.context).building() as scope:
        if not keep_alive(compiled, scope):
            raise UsageError("the CompiledExecution is closed; create another")
        return StateSlot(scope, variants_of(compiled).builder.state_pool())


def submits_quickly(execution: StagedExecution, slab: Hashable) -> bool:
    """Whether it has run sequences of this slab before, and so has its descriptors and commands."""
    return has_bound(execution, slab)


def is_long(compiled: CompiledExecution, plan: Plan) -> bool:
    """Whether its kernels take several submits. A driver with many queued makes the next one wait."""
    pace = device_of(compiled.context).device.pace
    dispatches = (each for program in programs_of(plan) for each in program.dispatches)
    return sum(pace.dispatch_seconds(each.grid, each.work) for each in dispatches) > pace.submit_seconds


def check_without_shapes(compiled: CompiledExecution) -> None:
    """Raise the error that staging would raise whatever the input shapes. It builds and fixes nothing."""
    check_open(compiled)
    variants = variants_of(compiled)
    method = variants.builder.lower(definition_of(compiled.workload, None))
    steps = variants.builder.check_without_shapes(method, variants.choices())
    check_stageable(device_of(compiled.context).device, method, steps)


def hash_graphs(compiled: CompiledExecution, method: str | None = None) -> list[str]:
    """The digests by which the disk cache knows a method's graphs. Later builds need not work them out."""
    variants = variants_of(compiled)
    lowered = variants.builder.lower(definition_of(compiled.workload, method))
    return variants.builder.graph_digests(lowered, variants.choices())


def forget_variant(compiled: CompiledExecution, method: str | None, batch: int, shapes: InputShapes) -> None:
    """Drop one plan. What only it needs is freed with the last execution that uses it."""
    variants_of(compiled).forget(definition_of(compiled.workload, method), batch, shapes)


def free_variants(compiled: CompiledExecution) -> None:
    """Free its pipelines and device memory, but keep what it has read and hashed for the next build."""
    variants_of(compiled).clear()


@contextmanager
def interruptible(interrupted: Event) -> Iterator[None]:
    """Once the event is set, what this thread compiles in the block raises CompileInterruptedError."""
    token = INTERRUPTED.set(interrupted)
    try:
        yield
    finally:
        INTERRUPTED.reset(token)


def _reasons(error: BaseException) -> Sequence[str]:
    return error.reasons if isinstance(error, aten.UnsupportedProgramError) else [str(error)]


def _brief(definition: Definition) -> Definition:
    if isinstance(definition, ProgramMethod):
        return replace(definition, make_steps=lambda budget: _with_brief_steps(definition.lower(budget)))
    return _with_brief_steps(definition.lower(Budget()))


def _with_brief_steps(method: Method) -> Method:
    steps = tuple(
        replace(step, dispatch=(1, 1, 1)) if step.kind is ExecutableKind.COMPUTE else step
        for step in method.steps
    )
    return replace(method, steps=steps)
