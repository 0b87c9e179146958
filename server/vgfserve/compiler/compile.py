"""From a graph module to a program: check, rewrite, fuse, schedule, emit kernels, link."""

from collections.abc import Sequence
from functools import partial
from itertools import zip_longest
from typing import Any, NamedTuple

from vgfserve.compiler.buffers import slot_stride
from vgfserve.compiler.cache import DiskCache
from vgfserve.compiler.errors import IllegalScheduleError
from vgfserve.compiler.fusion import plan_fusion
from vgfserve.compiler.groups import Group
from vgfserve.compiler.ir import Graph, check_shape
from vgfserve.compiler.kernels.context import EmittedKernel
from vgfserve.compiler.kernels.reuse import Emitter
from vgfserve.compiler.link import link
from vgfserve.compiler.module import GraphModule
from vgfserve.compiler.operators.inference import infer_shapes
from vgfserve.compiler.options import DEFAULTS, UNLIMITED, Budget, Options
from vgfserve.compiler.passes import run_passes
from vgfserve.compiler.passes.settings import Settings
from vgfserve.compiler.program import Program
from vgfserve.compiler.program_cache import cached_program, program_key
from vgfserve.compiler.schedule import Schedule, scheduler_for
from vgfserve.compiler.schedule.scheduler import Scheduler
from vgfserve.compiler.target import Target
from vgfserve.compiler.verify import verify


def compile_graph(
    module: GraphModule,
    input_shapes: Sequence[Sequence[int]],
    target: Target,
    options: Options = DEFAULTS,
    budget: Budget = UNLIMITED,
    cache: DiskCache | None = None,
) -> Program:
    """The program for inputs of these shapes. Safe to call from several threads."""
    build = partial(_compile, module, input_shapes, Settings(target, options, budget))
    if cache is None:
        return build()
    program = cached_program(cache, module, program_key(module, input_shapes, target, options), build)
    constant_sizes = [constant.size for constant in program.constants]
    sizes = (*constant_sizes, *program.scratch_sizes, *program.input_sizes, *program.output_sizes)
    budget.check_bytes(sum(sizes), "the model")
    return program


class Schedules(NamedTuple):
    """Of one group."""

    chosen: Schedule
    candidates: tuple[Schedule, ...]  # a sample of the legal ones


def list_schedulers(
    module: GraphModule, input_shapes: Sequence[Sequence[int]], target: Target, options: Options = DEFAULTS
) -> list[Scheduler[Any]]:
    """One for each group. It has its choice, and the candidates that `Options.schedules` might force."""
    _, groups = _lower_and_fuse(module, input_shapes, Settings(target, options, UNLIMITED))
    return [scheduler_for(group, target) for group in groups]


def list_schedules(
    module: GraphModule, input_shapes: Sequence[Sequence[int]], target: Target, options: Options = DEFAULTS
) -> list[Schedules]:
    schedulers = list_schedulers(module, input_shapes, target, options)
    return [Schedules(each.choose(), tuple(each.candidates())) for each in schedulers]


def _compile(module: GraphModule, input_shapes: Sequence[Sequence[int]], settings: Settings) -> Program:
    target, options = settings.target, settings.options
    graph, groups = _lower_and_fuse(module, input_shapes, settings)
    if len(options.schedules) > len(groups):
        raise IllegalScheduleError(f"{len(options.schedules)} schedules are forced on {len(groups)} groups")
    emitter = Emitter(target, verify=options.verify)
    kernels: list[EmittedKernel] = []
    for group, forced in zip_longest(groups, options.schedules):
        settings.budget.check_time()
        kernels += emitter.emit(group, forced)
    return link(graph, kernels, settings)


def _lower_and_fuse(
    module: GraphModule, input_shapes: Sequence[Sequence[int]], settings: Settings
) -> tuple[Graph, list[Group]]:
    options = settings.options
    graph = infer_shapes(module.graph, input_shapes)
    for node in graph.nodes():
        settings.budget.check_bytes(node.byte_size, repr(node))
    if options.verify:
        verify(graph, "the importer")
    graph = run_passes(graph, settings)
    for node in graph.nodes():
        check_shape(node.shape, repr(node))
    for leaf in graph.state:
        check_shape((options.slots, slot_stride(leaf)), f"{leaf} in {options.slots} slots")
    return graph, plan_fusion(graph, settings.target, options)
