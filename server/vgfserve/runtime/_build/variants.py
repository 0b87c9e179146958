"""Building a method for one batch size and set of shapes."""

import hashlib
import threading
import time
from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, replace
from itertools import zip_longest

from vgfserve.compiler import Budget, Constant, compile_graph
from vgfserve.gpu.api import handle
from vgfserve.gpu.device import Scope
from vgfserve.gpu.memory import Span
from vgfserve.runtime._build.choices import Choices
from vgfserve.runtime._build.code import CodeReader
from vgfserve.runtime._build.data_graphs import DataGraphStage
from vgfserve.runtime._build.ledger import MemoryLedger
from vgfserve.runtime._build.options import Limits, SessionOptions
from vgfserve.runtime._build.plan import Plan
from vgfserve.runtime._build.programs import Kernels, ProgramStage, Weights
from vgfserve.runtime._build.shaders import ShaderStage
from vgfserve.runtime._build.shapes import Graph, infer_shapes, smallest_shapes
from vgfserve.runtime._build.stages import BuildContext, Shapes, Stage, StepAccess
from vgfserve.runtime._build.state import StatePool
from vgfserve.runtime._context.open_device import OpenDevice
from vgfserve.runtime._errors import InvalidWorkloadError, UnsupportedError, UsageError, translating
from vgfserve.runtime._workload.executables import Executable, ExecutableKind
from vgfserve.runtime._workload.model import Definition, Method, Model, ProgramMethod, Storage
from vgfserve.runtime._workload.resources import ResourceKind, Shape, buffer_size, padded_strides

NEEDS_COMPUTE = (
    "an ExecuTorch program's methods need the compute back end, since a driver's data graphs cannot run "
    'its own operators; choose it with --backend compute, or Context.create(backend="compute")'
)
# Not one of the `Limits`, which all the builds of a model share.
INTERRUPTED = ContextVar[threading.Event | None]("interrupted", default=None)


@dataclass(frozen=True)
class Variant:
    """Everything that executions of one plan share. Its device objects belong to `scope`."""

    scope: Scope
    method: Method
    choices: Choices
    native_tensors: bool
    plan: Plan
    shapes: Shapes
    stages: Sequence[Stage]
    storage_sizes: Mapping[Storage, int]
    scratch_sizes: Sequence[int]
    constants: Mapping[Storage, Span]  # those that are bound like other resources


class VariantBuilder:
    """Holds the code, weights and kernels that a model's variants share. One thread at a time may `build`."""

    def __init__(self, opened: OpenDevice, model: Model, limits: Limits, options: SessionOptions) -> None:
        self.ledger = MemoryLedger(limits.max_device_bytes)
        self.options = options
        self._opened = opened
        self._model = model
        self._native = opened.native_tensors
        self._limits = limits
        # A driver that runs graphs keeps its own copy of the constants.
        self._driver_bytes = sum(len(constant.data) for constant in model.constants) if self._native else 0
        self._code = CodeReader()
        self._weights = Weights(self.ledger.reserve)
        self._kernels = Kernels()
        self._digests: dict[Storage, str] = {}
        self._pool: StatePool | None = None
        self._pool_lock = threading.Lock()

    def state_pool(self) -> StatePool | None:
        """None if the model has no state."""
        state = self._model.interface.state
        if state and self._native:
            raise UnsupportedError(NEEDS_COMPUTE)
        with self._pool_lock:
            if state and self._pool is None:
                self._pool = StatePool(self._opened, state, self.ledger, self._limits.max_device_bytes)
            return self._pool

    def free_empty_slabs(self) -> None:
        if self._pool:
            self._pool.free_empty()

    def lower(self, definition: Definition) -> Method:
        if self._native and isinstance(definition, ProgramMethod):
            raise UnsupportedError(NEEDS_COMPUTE)
        return definition.lower(self._budget())

    def shapes(self, method: Method, choices: Choices, input_shapes: Sequence[Shape]) -> Shapes:
        graphs = self._graphs(method, choices, self._budget())
        return infer_shapes(method, graphs.values(), input_shapes)

    def graph_digests(self, method: Method, choices: Choices) -> list[str]:
        return [graph.module.digest for graph in self._graphs(method, choices, self._budget()).values()]

    def check_without_shapes(self, method: Method, choices: Choices) -> list[StepAccess]:
        """The checks of `build` short of compiling graphs, with every dynamic size at its least."""
        budget = self._budget()
        graphs = self._graphs(method, choices, budget)
        shapes = smallest_shapes(method, graphs.values())
        self._io_bytes(method, _storage_sizes(method, shapes, 1), shapes, 1)
        steps: list[StepAccess] = []
        for step in method.steps:
            with translating(str(step)):
                budget.check_time()
                steps.append(graphs.get(step) or self._driver_stage(method, step, choices, shapes))
        _check_data_flow(method, steps)
        return steps

    def build(
        self,
        scope: Scope,
        definition: Definition,
        choices: Choices,
        batch: int,
        input_shapes: Sequence[Shape],
    ) -> Variant:
        started = time.monotonic()
        method, budget = self.lower(definition), self._budget()
        pool = self.state_pool() if method.uses_state else None
        if pool:
            choices = _with_slots(choices, pool, batch)
        graphs = self._graphs(method, choices, budget)
        shapes = infer_shapes(method, graphs.values(), input_shapes)
        sizes = _storage_sizes(method, shapes, batch)
        io_bytes = self._io_bytes(method, sizes, shapes, batch)
        stages: list[Stage] = []
        for step in method.steps:
            with translating(str(step)):
                budget.check_time()
                if step in graphs:
                    stages.append(self._program_stage(graphs[step], choices, shapes, batch, budget))
                else:
                    stages.append(self._driver_stage(method, step, choices, shapes))
        _check_data_flow(method, stages)

        # Stages run one after another, so they share their scratch memory.
        scratch = [
            max(column) for column in zip_longest(*(stage.scratch_sizes for stage in stages), fillvalue=0)
        ]
        programs = [stage for stage in stages if isinstance(stage, ProgramStage)]
        bound = {
            each: self._bound_constant(each, each.constant.data) for each in method.storages if each.constant
        }
        packed = {each.digest: each.size for stage in programs for each in stage.program.constants}
        constant_bytes = sum(packed.values()) + sum(each.size for each in bound.values()) + self._driver_bytes
        self.ledger.check(constant_bytes + io_bytes + sum(scratch) + (pool.layout.byte_size if pool else 0))

        self.ledger.reserve(scope, self._driver_bytes)
        spans = self._weights.load(scope, bound.values())
        own_cache = self.options.pipeline_cache
        cache = self._opened.cache if own_cache is None else handle("VkPipelineCache", own_cache)
        for stage in stages:
            with translating(str(stage.executable)):
                stage.build(BuildContext(scope, self.options, cache, budget))
        steps = [
            replace(step, barrier=True) if position and not index else step
            for position, stage in enumerate(stages)
            for index, step in enumerate(stage.steps)
        ]
        plan = Plan(
            batch=batch,
            input_shapes={resource.name: shapes[resource] for resource in method.arguments},
            output_shapes={resource.name: shapes[resource] for resource in method.results},
            steps=tuple(steps),
            constant_bytes=constant_bytes,
            scratch_bytes=sum(scratch),
            execution_bytes=io_bytes + sum(scratch),
            compile_seconds=time.monotonic() - started,
            _programs=tuple(stage.program for stage in programs),
        )
        constants = {storage: spans[constant.digest] for storage, constant in bound.items()}
        return Variant(scope, method, choices, self._native, plan, shapes, stages, sizes, scratch, constants)

    def _bound_constant(self, storage: Storage, data: memoryview) -> Constant:
        if storage not in self._digests:
            self._digests[storage] = hashlib.sha256(data).hexdigest()
        return Constant(self._digests[storage], len(data), lambda: data)

    def _budget(self) -> Budget:
        return budget_of(self._limits)

    def _graphs(self, method: Method, choices: Choices, budget: Budget) -> dict[Executable, Graph]:
        """The graphs that our own compiler takes. Only from those can dynamic shapes be inferred."""
        if not self._native:
            graphs = (step for step in method.steps if step.kind is ExecutableKind.GRAPH)
            return {step: self._code.graph(method, step, choices, budget) for step in graphs}
        if any(-1 in resource.shape for resource in method.storage_of):
            raise UnsupportedError("the workload has dynamic shapes, which only the compute back end can run")
        return {}

    def _io_bytes(self, method: Method, sizes: Mapping[Storage, int], shapes: Shapes, batch: int) -> int:
        """What one staged execution takes besides scratch, if both the limit and the device allow it."""
        images = [resource for resource in method.storage_of if resource.kind is ResourceKind.IMAGE]
        copies = (*method.arguments, *method.results, *method.checks, *images)
        total = sum(sizes.values()) + sum(
            buffer_size(resource, shapes[resource], batch) for resource in copies
        )
        self.ledger.check(total)
        largest = self._opened.target.max_buffer_bytes
        for storage, size in sizes.items():
            if size > largest:
                raise UnsupportedError(
                    f"{storage.members[0].name} needs {size} bytes; "
                    f"the device's limit on one buffer is {largest}"
                )
        return total

    def _driver_stage(self, method: Method, step: Executable, choices: Choices, shapes: Shapes) -> Stage:
        """For code that goes to the driver without our compiler."""
        device = self._opened.device
        if step.kind is ExecutableKind.GRAPH:
            return DataGraphStage(device, method, step, choices)
        spirv = self._code.shader(step, choices)
        return ShaderStage(device, step, spirv, shapes, native_tensors=self._native)

    def _program_stage(
        self, graph: Graph, choices: Choices, shapes: Shapes, batch: int, budget: Budget
    ) -> Stage:
        options = replace(
            choices.compiler_options,
            batch=batch,
            input_strides=tuple(padded_strides(resource, shapes[resource]) for resource in graph.reads),
            output_strides=tuple(padded_strides(resource, shapes[resource]) for resource in graph.writes),
        )
        target, cache = self._opened.target, self._opened.cache
        program = compile_graph(graph.module, graph.input_shapes(shapes), target, options, budget, cache)
        return ProgramStage(graph, program, self._weights, self._kernels)


def budget_of(limits: Limits) -> Budget:
    """Its time starts now."""
    seconds = limits.max_compile_seconds
    deadline = None if seconds is None else time.monotonic() + seconds
    return Budget(limits.max_operators, limits.max_device_bytes, deadline, INTERRUPTED.get())


def _with_slots(choices: Choices, pool: StatePool, batch: int) -> Choices:
    pool.check_fits()
    if batch > pool.layout.capacity:
        raise UsageError(
            f"the batch size is {batch}, but must be at most {pool.layout.capacity}: "
            "a slab holds that many copies of this workload's state"
        )
    return replace(choices, compiler_options=replace(choices.compiler_options, slots=pool.layout.slots))


def _storage_sizes(method: Method, shapes: Shapes, batch: int) -> dict[Storage, int]:
    return {
        storage: max(buffer_size(member, shapes[member], batch) for member in storage.members)
        for storage in method.storages
    }


def _check_data_flow(method: Method, steps: Sequence[StepAccess]) -> None:
    """Graphs' storage is not cleared between runs, so nothing may read it before it is written."""
    storage_of = method.storage_of
    filled = {storage for storage in method.storages if storage.constant}
    filled |= {storage_of[resource] for resource in method.arguments}
    for step in steps:
        if step.executable.kind is ExecutableKind.COMPUTE:
            filled |= {storage_of[binding.resource] for binding in step.executable.bindings}
        for resource in step.reads:
            if storage_of[resource] not in filled:
                raise InvalidWorkloadError(
                    f"{step.executable} reads {resource.name} before anything writes it"
                )
        filled |= {storage_of[resource] for resource in step.writes}
    for resource in method.results:
        if storage_of[resource] not in filled:
            raise InvalidWorkloadError(f"nothing writes the output {resource.name!r}")
