"""Graphs on the compute back end: the compiler's programs, and the weights and pipelines that they share."""

import os
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Generic, TypeVar

from vgfserve.compiler.program import Binding, Constant, Kernel, Program, Space
from vgfserve.gpu.api import vk
from vgfserve.gpu.commands import Launch
from vgfserve.gpu.device import Scope, temporary
from vgfserve.gpu.memory import Need, Span, allocate_spans
from vgfserve.gpu.pipelines import (
    Bindable,
    Pipeline,
    Shader,
    create_compute_pipeline,
    create_descriptor_sets,
    create_layout,
)
from vgfserve.gpu.transfer import upload
from vgfserve.runtime._build.plan import Step
from vgfserve.runtime._build.shapes import Graph
from vgfserve.runtime._build.stages import BuildContext, ExecutionMemory
from vgfserve.spirv.pieces import FIRST_WORKGROUP_BYTES, with_first_workgroup

Key = TypeVar("Key")
Value = TypeVar("Value")
Reserve = Callable[[Scope, int], None]

_MAX_BUILD_THREADS = 16


class _Shared(Generic[Key, Value]):
    """Finds what some scope still keeps alive, without keeping it alive itself."""

    def __init__(self) -> None:
        self._entries: dict[Key, tuple[Scope, Value]] = {}

    def take(self, key: Key, holder: Scope) -> Value | None:
        entry = self._entries.get(key)
        return entry[1] if entry and holder.hold(entry[0]) else None

    def add(self, key: Key, owner: Scope, value: Value) -> None:
        self._entries[key] = owner, value
        owner.defer(partial(self._entries.pop, key, None))


class Weights:
    """Constants in device memory, each stored once however many programs use it."""

    def __init__(self, reserve: Reserve) -> None:
        self._reserve = reserve
        self._spans = _Shared[str, Span]()

    def load(self, holder: Scope, constants: Collection[Constant]) -> dict[str, Span]:
        """The span for each digest, kept for as long as `holder`. Only missing constants are read."""
        spans = {each.digest: span for each in constants if (span := self._spans.take(each.digest, holder))}
        if missing := {each.digest: each for each in constants if each.digest not in spans}:
            with temporary(holder.device) as block:
                self._reserve(block, sum(each.size for each in missing.values()))
                added = allocate_spans(block, [Need(each.size) for each in missing.values()])
                upload(holder.device, list(zip(added, (each.read for each in missing.values()), strict=True)))
                holder.hold(block)
                for digest, span in zip(missing, added, strict=True):
                    self._spans.add(digest, block, span)
                    spans[digest] = span
        return spans


class Kernels:
    """Pipelines, each built once however many programs use its kernel."""

    def __init__(self) -> None:
        self._pipelines = _Shared[tuple[Kernel, bool], Pipeline]()

    def build(self, context: BuildContext, program: Program) -> list[Pipeline]:
        """Only a kernel whose grid must be cut pays for an offset to its workgroups' numbers."""
        pace = context.scope.device.pace
        cut = {each.kernel for each in program.dispatches if pace.must_cut(each.grid, each.work)}
        in_pieces = [number in cut for number in range(len(program.kernels))]
        with ThreadPoolExecutor(min(os.cpu_count() or 1, _MAX_BUILD_THREADS), "vgf-pipeline") as pool:
            return list(pool.map(partial(self._build, context), program.kernels, in_pieces))

    def _build(self, context: BuildContext, kernel: Kernel, in_pieces: bool) -> Pipeline:
        if pipeline := self._pipelines.take((kernel, in_pieces), context.scope):
            return pipeline
        context.budget.check_time()
        with temporary(context.scope.device) as scope:
            buffers = {
                (0, binding): vk.VK_DESCRIPTOR_TYPE_STORAGE_BUFFER for binding in range(kernel.binding_count)
            }
            code = with_first_workgroup(kernel.spirv) if in_pieces else kernel.spirv
            layout = create_layout(scope, buffers, range(FIRST_WORKGROUP_BYTES if in_pieces else 0))
            shader = Shader(code, subgroup_size=kernel.subgroup_size)
            pipeline = create_compute_pipeline(scope, layout, shader, context.cache)
            context.scope.hold(scope)
            self._pipelines.add((kernel, in_pieces), scope, pipeline)
        return pipeline


class ProgramStage:
    def __init__(self, graph: Graph, program: Program, weights: Weights, kernels: Kernels) -> None:
        self.executable = executable = graph.executable
        self.reads = graph.reads
        self.writes = graph.writes
        self.program = program
        self.scratch_sizes: Sequence[int] = program.scratch_sizes
        self.steps: Sequence[Step] = [
            Step(executable.index, each.name, each.path, each.detail, each.operators, each.grid, each.barrier)
            for each in program.dispatches
        ]
        self._weights = weights
        self._kernels = kernels

    def build(self, context: BuildContext) -> None:
        constants = self.program.constants
        spans = self._weights.load(context.scope, constants)
        self._constants = [spans[constant.digest] for constant in constants]
        self.program = replace(self.program, constants=())  # the device has them now
        self._pipelines = self._kernels.build(context, self.program)

    def launches(self, memory: ExecutionMemory) -> list[Launch]:
        spaces: dict[Space, Sequence[Bindable]] = {
            Space.INPUT: [memory.places[resource] for resource in self.reads],
            Space.OUTPUT: [memory.places[resource] for resource in self.writes],
            Space.CONSTANT: self._constants,
            Space.SCRATCH: memory.scratch,
            Space.STATE: memory.state,
            Space.SLOTS: memory.slots,
        }

        def span_of(binding: Binding) -> Span:
            whole = spaces[binding.space][binding.index]
            assert isinstance(whole, Span)
            assert binding.offset + binding.size <= whole.size, f"{binding} overruns {whole.size} bytes"
            return whole.part(binding.offset, binding.size)

        dispatches = self.program.dispatches
        wanted = [
            (
                self._pipelines[each.kernel].layout,
                {(0, at): span_of(bound) for at, bound in enumerate(each.bindings)},
            )
            for each in dispatches
        ]
        return [
            Launch(self._pipelines[each.kernel], sets, each.grid, each.barrier, work=each.work)
            for each, sets in zip(dispatches, create_descriptor_sets(memory.scope, wanted), strict=True)
        ]
