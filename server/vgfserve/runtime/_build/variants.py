"""Building a workload for one batch size and set of shapes."""

import hashlib
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest

from vgfserve.compiler import Budget, Options, compile_graph, read_graph
from vgfserve.gpu.api import handle
from vgfserve.gpu.device import Scope
from vgfserve.gpu.memory import Span
from vgfserve.runtime._context.context import Context
from vgfserve.runtime._build.data_graphs import DataGraphStage
from vgfserve.runtime._errors import InvalidWorkloadError, LimitExceededError, UnsupportedError, translating
from vgfserve.runtime._workload.executables import Executable, ExecutableKind, ModuleImplementation, spirv_of
from vgfserve.runtime._build.options import Limits, SessionOptions
from vgfserve.runtime._build.plan import Plan
from vgfserve.runtime._build.programs import Kernels, ProgramStage, Weights
from vgfserve.runtime._workload.resources import ResourceKind, Shape, buffer_size, padded_strides
from vgfserve.runtime._build.shaders import ShaderStage, check_shader
from vgfserve.runtime._build.shapes import Graph, infer_shapes
from vgfserve.runtime._build.stages import Choices, Shapes, Stage, Workshop
from vgfserve.runtime._workload.structure import Storage, Structure


@dataclass(frozen=True)
class Variant:
    """Everything that executions of one plan share. Its device objects belong to `scope`."""

    scope: Scope
    structure: Structure
    native_tensors: bool
    plan: Plan
    shapes: Shapes
    stages: Sequence[Stage]
    storage_sizes: Mapping[Storage, int]
    scratch_sizes: Sequence[int]
    constants: Mapping[Storage, Span]  # those that are bound like other resources


class Ledger:
    """Counts the device memory of one compiled execution against its limit."""

    def __init__(self, limit: int | None) -> None:
        self.used = 0
        self._limit = limit
        self._lock = threading.RLock()

    def check(self, size: int) -> None:
        if self._limit is not None and size > self._limit:
            raise LimitExceededError(
                f"the model needs {size} bytes; the limit on device memory per model is {self._limit} bytes"
            )

    def reserve(self, scope: Scope, size: int) -> None:
        """Count bytes that are about to be allocated, until the scope closes."""
        with self._lock:
            self.check(self.used + size)
            self.used += size
        scope.defer(lambda: self._release(size))

    def _release(self, size: int) -> None:
        with self._lock:
            self.used -= size


class VariantBuilder:
    """Holds what the variants of one compiled execution share. `build` is for one thread at a time."""

    def __init__(
        self, context: Context, structure: Structure, limits: Limits, options: SessionOptions
    ) -> None:
        self.ledger = Ledger(limits.max_device_bytes)
        self.compiler_options = Options()
        self._context = context
        self._structure = structure
        self._limits = limits
        self._options = options
        self._native = context.backend == "data-graph"
        self._weights = Weights(self.ledger.reserve)
        self._kernels = Kernels()
        self._graphs: dict[Executable, tuple[ModuleImplementation, Graph]] = {}

    def shapes(self, choices: Choices, input_shapes: Sequence[Shape], budget: Budget | None = None) -> Shapes:
        graphs = [
            self._graph(executable, choices, budget or self._budget())
            for executable in self._structure.executables
            if executable.kind is ExecutableKind.GRAPH and not self._native
        ]
        self._check_back_end()
        return infer_shapes(self._structure, graphs, input_shapes)

    def check_without_shapes(self, choices: Choices) -> None:
        self._check_back_end()
        budget = self._budget()
        for executable in self._structure.executables:
            if executable.kind is ExecutableKind.COMPUTE:
                with translating(str(executable)):
                    check_shader(executable, choices.implementation(executable), self._native)
            elif not self._native:
                self._graph(executable, choices, budget)

    def _check_back_end(self) -> None:
        if self._native and any(-1 in resource.shape for resource in self._structure.storage_of):
            raise UnsupportedError("the workload has dynamic shapes, which only the compute back end can run")

    def build(self, scope: Scope, choices: Choices, batch: int, input_shapes: Sequence[Shape]) -> Variant:
        started, budget, structure = time.monotonic(), self._budget(), self._structure
        shapes = self.shapes(choices, input_shapes, budget)
        sizes = {
            storage: max(buffer_size(member, shapes[member], batch) for member in storage.members)
            for storage in structure.storages
        }
        io_bytes = self._io_bytes(sizes, shapes, batch)
        stages = []
        for executable in structure.executables:
            with translating(str(executable)):
                budget.check_time()
                stages.append(self._stage(executable, choices, shapes, batch, budget))
        _check_data_flow(structure, stages)

        # Stages run one after another, so they share their scratch memory.
        scratch = [
            max(column) for column in zip_longest(*(stage.scratch_sizes for stage in stages), fillvalue=0)
        ]
        programs = [stage for stage in stages if isinstance(stage, ProgramStage)]
        bound = {storage: data for storage in structure.storages if (data := storage.constant) is not None}
        digests = {storage: hashlib.sha256(data).hexdigest() for storage, data in bound.items()}
        packed = {each.digest: len(each.data) for stage in programs for each in stage.program.constants}
        constant_bytes = sum(packed.values()) + sum(map(len, bound.values()))
        driver_bytes = sum(len(constant.data) for constant in structure.file.constants) if self._native else 0
        self.ledger.check(constant_bytes + driver_bytes + io_bytes + sum(scratch))

        self.ledger.reserve(scope, driver_bytes)
        spans = self._weights.load(scope, {digests[storage]: data for storage, data in bound.items()})
        own_cache = self._options.pipeline_cache
        cache = self._context._cache if own_cache is None else handle("VkPipelineCache", own_cache)
        for stage in stages:
            with translating(str(stage.executable)):
                stage.build(Workshop(scope, self._options, cache, budget))
        steps = [
            replace(step, barrier=True) if position and not index else step
            for position, stage in enumerate(stages)
            for index, step in enumerate(stage.steps)
        ]
        plan = Plan(
            batch=batch,
            input_shapes={resource.name: shapes[resource] for resource in structure.inputs},
            output_shapes={resource.name: shapes[resource] for resource in structure.outputs},
            steps=tuple(steps),
            constant_bytes=constant_bytes + driver_bytes,
            scratch_bytes=sum(scratch),
            execution_bytes=io_bytes + sum(scratch),
            compile_seconds=time.monotonic() - started,
            _programs=tuple(stage.program for stage in programs),
        )
        constants = {storage: spans[digest] for storage, digest in digests.items()}
        return Variant(scope, structure, self._native, plan, shapes, stages, sizes, scratch, constants)

    def _budget(self) -> Budget:
        seconds = self._limits.max_compile_seconds
        deadline = None if seconds is None else time.monotonic() + seconds
        return Budget(self._limits.max_operators, self._limits.max_device_bytes, deadline)

    def _io_bytes(self, sizes: Mapping[Storage, int], shapes: Shapes, batch: int) -> int:
        """What one staged execution takes besides scratch, if both the limit and the device allow it."""
        structure = self._structure
        images = [resource for resource in structure.storage_of if resource.kind is ResourceKind.IMAGE]
        copies = (*structure.inputs, *structure.outputs, *images)
        total = sum(sizes.values()) + sum(
            buffer_size(resource, shapes[resource], batch) for resource in copies
        )
        self.ledger.check(total)
        largest = self._context._target.max_buffer_bytes
        for storage, size in sizes.items():
            if size > largest:
                raise UnsupportedError(
                    f"{storage.members[0].name} needs {size} bytes; "
                    f"the device's limit on one buffer is {largest}"
                )
        return total

    def _graph(self, executable: Executable, choices: Choices, budget: Budget) -> Graph:
        implementation = choices.implementation(executable)
        known = self._graphs.get(executable)
        if known is None or known[0] is not implementation:
            file = self._structure.file
            segment = file.segments[executable.index]
            constants = file.graph_constants(segment)
            shapes = {
                entry.graph_id: file.resources[file.constants[entry.constant].resource].shape
                for entry in segment.constants
            }
            with translating(str(executable)):
                module = read_graph(
                    spirv_of(executable, implementation),
                    executable.module.entry_point,
                    constants,
                    budget,
                    shapes,
                )
            known = self._graphs[executable] = implementation, Graph.connect(executable, module)
        return known[1]

    def _stage(
        self, executable: Executable, choices: Choices, shapes: Shapes, batch: int, budget: Budget
    ) -> Stage:
        context = self._context
        if executable.kind is ExecutableKind.COMPUTE:
            implementation = choices.implementation(executable)
            return ShaderStage(
                context._device, executable, implementation, shapes, native_tensors=self._native
            )
        if self._native:
            return DataGraphStage(context._device, self._structure, executable, choices)
        graph = self._graph(executable, choices, budget)
        options = replace(
            self.compiler_options,
            batch=batch,
            input_strides=tuple(padded_strides(resource, shapes[resource]) for resource in graph.inputs),
            output_strides=tuple(padded_strides(resource, shapes[resource]) for resource in graph.outputs),
        )
        input_shapes = [shapes[resource] or (1,) for resource in graph.inputs]
        program = compile_graph(graph.module, input_shapes, context._target, options, budget, context._cache)
        return ProgramStage(executable, graph.inputs, graph.outputs, program, self._weights, self._kernels)


def _check_data_flow(structure: Structure, stages: Sequence[Stage]) -> None:
    """Graphs' storage is not cleared between runs, so nothing may read it before it is written."""
    filled = {storage for storage in structure.storages if storage.constant is not None}
    filled |= {structure.storage_of[resource] for resource in structure.inputs}
    for stage in stages:
        if stage.executable.kind is ExecutableKind.COMPUTE:
            filled |= {structure.storage_of[binding.resource] for binding in stage.executable.bindings}
        for resource in stage.reads:
            if structure.storage_of[resource] not in filled:
                raise InvalidWorkloadError(
                    f"{stage.executable} reads {resource.name} before anything writes it"
                )
        filled |= {structure.storage_of[resource] for resource in stage.writes}
    for resource in structure.outputs:
        if structure.storage_of[resource] not in filled:
            raise InvalidWorkloadError(f"nothing writes the output {resource.name!r}")
