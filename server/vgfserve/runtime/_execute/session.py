"""One user's way to run a workload."""

from collections import OrderedDict
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from vgfserve.gpu.data_graph import can_describe_binaries
from vgfserve.gpu.device import Scope, temporary
from vgfserve.runtime._build.compiled import CompiledExecution, InputShapes, bind_module
from vgfserve.runtime._build.options import DataGraphBinary, SessionOptions
from vgfserve.runtime._build.stages import Choices
from vgfserve.runtime._build.variants import Variant
from vgfserve.runtime._context.closable import Closable
from vgfserve.runtime._context.context import Context
from vgfserve.runtime._errors import UnsupportedError, UsageError, expect
from vgfserve.runtime._execute.bindings import BindingSet
from vgfserve.runtime._execute.execution import Execution
from vgfserve.runtime._execute.prepared import PreparedExecution, bound_shapes
from vgfserve.runtime._execute.staged import StagedExecution
from vgfserve.runtime._execute.wiring import Wiring
from vgfserve.runtime._workload.executables import Executable, ExecutableKind, Module, ModuleImplementation
from vgfserve.runtime._workload.resources import Resource, ResourceKind, Shape, Tiling
from vgfserve.runtime._workload.structure import Storage
from vgfserve.runtime._workload.workload import PushConstants, Workload

Made = TypeVar("Made", bound=Execution)

_LARGEST_RUN_BATCH = 32
_KEPT_RUN_EXECUTIONS = 4


class Session(Closable):
    """Tiling choices and executions. For one thread at a time; other sessions may be used meanwhile.

    Given a workload, it compiles for itself alone, with `options`. Given a `CompiledExecution`, it shares
    that one's pipelines and weights, and keeps them alive.
    """

    def __init__(
        self, context: Context, source: Workload | CompiledExecution, options: SessionOptions | None = None
    ) -> None:
        expect(source, Workload | CompiledExecution, "give a session a Workload or a CompiledExecution")
        expect(context, Context, "give a session a Context")
        with context._building() as scope:
            if isinstance(source, Workload):
                with CompiledExecution(context, source, options=options) as compiled:
                    scope.hold(compiled._scope)
            else:
                compiled = source
                if compiled.context is not context:
                    raise UsageError("the CompiledExecution was created for another context")
                if options is not None:
                    raise UsageError("pass the options to the CompiledExecution, which builds the pipelines")
                if compiled.closed or not scope.hold(compiled._scope):
                    raise UsageError("the CompiledExecution is closed; create another")
            super().__init__(scope)
        self.context = context
        self.workload: Workload = compiled.workload
        self._compiled = compiled
        self._choices = Choices(tilings=dict(compiled._choices.tilings))
        self._configured = False
        self._executions: set[Execution] = set()
        self._for_run: OrderedDict[tuple[int, tuple[Shape, ...]], StagedExecution] = OrderedDict()
        scope.defer(self._close_executions)

    def bind_module(self, module: Module | str | int, implementation: ModuleImplementation) -> None:
        """Implement a placeholder module, given by name or position among the placeholders."""
        self._check_unconfigured("bind a module")
        bind_module(self._choices, self.workload.placeholder_module(module), implementation)

    def bind_data_graph_binary(self, binary: DataGraphBinary, executable: Executable | str | int = 0) -> None:
        """Build a graph's pipeline from a binary, and not from its module, which may then be missing."""
        self._check_unconfigured("bind a binary")
        graph = self.workload.executable(executable)
        if graph.kind is not ExecutableKind.GRAPH:
            raise UsageError(f"only a graph can have a binary, and executable {graph.index} is {graph}")
        if graph.module in self._choices.modules or graph.module in self._compiled._choices.modules:
            raise UsageError(
                f"module {graph.module.name!r} is already bound; bind a module or a binary, not both"
            )
        if not binary.data:
            raise UsageError("the binary is empty")
        if self.context.backend != "data-graph" or "dataGraphBinaries" not in self.context.features:
            raise UnsupportedError(
                "a graph binary needs the data-graph back end and a driver with VK_ARM_data_graph_binaries, "
                f"which {self.context.info.name} and Arm's emulation layers lack; use the graph's SPIR-V"
            )
        if not can_describe_binaries():
            raise UnsupportedError(
                "the installed `vulkan` package does not know VK_ARM_data_graph_binaries; "
                "install one that does, or use the graph's SPIR-V"
            )
        self._choices.binaries[graph] = replace(binary, selector=bytes(binary.selector))

    def set_tensor_tiling(self, resource: Resource | str | int, tiling: Tiling) -> None:
        """Select the tiling of a public tensor, and so of its whole alias group."""
        self._set_tiling(self._storage(resource, ResourceKind.TENSOR), Tiling(tiling))

    def set_image_tiling(self, resource: Resource | str | int, tiling: Tiling) -> None:
        self._set_tiling(self._storage(resource, ResourceKind.IMAGE), Tiling(tiling))

    def tensor_tiling(self, resource: Resource | str | int) -> Tiling:
        return self._choices.tiling(self._storage(resource, ResourceKind.TENSOR))

    def image_tiling(self, resource: Resource | str | int) -> Tiling:
        return self._choices.tiling(self._storage(resource, ResourceKind.IMAGE))

    def configure(self, input_shapes: InputShapes = None) -> None:
        """Build the pipelines, or reuse the shared ones, and fix this session's choices.

        Whatever needs them first does this by itself. A dynamic workload is built once its shapes are known.
        After a failure, the choices may be changed and configuring tried again.
        """
        self._check_open()
        if self.workload.dynamic and input_shapes is None:
            self._compiled._merge(self._choices).check_complete(self.workload.executables)
            self._configured = True
            return
        with temporary(self._scope.device) as holder:
            self._variant(holder, 1, input_shapes)

    def create_binding_set(self) -> BindingSet:
        self._check_open()
        return BindingSet(self.context, self.workload, self)

    def prepare(self, bindings: BindingSet, input_shapes: InputShapes = None) -> PreparedExecution:
        """Snapshot a binding set. Dynamic inputs have their allocations' shapes, or else `input_shapes`."""
        self._check_open()
        expect(bindings, BindingSet, "give the result of `create_binding_set`")
        if bindings._owner is not self:
            raise UsageError("the binding set was created by another session")
        if missing := [repr(each.name) for each in self.workload.resources if each not in bindings._bound]:
            raise UsageError(f"bind {', '.join(missing)} before preparing")
        with self.context._building() as scope:
            variant = self._variant(scope, 1, {**bound_shapes(bindings), **(input_shapes or {})})
            internal = sum(size for storage, size in variant.storage_sizes.items() if not storage.is_public)
            self._compiled._builder.ledger.reserve(scope, internal + variant.plan.scratch_bytes)
            return self._adopt(PreparedExecution(scope, variant, self._choices, bindings))

    def stage(
        self, batch: int = 1, input_shapes: InputShapes = None, profile: bool = False
    ) -> StagedExecution:
        """An execution that owns all its memory and takes NumPy arrays. `profile` times each step."""
        self._check_open()
        with self.context._building() as scope:
            variant = self._variant(scope, batch, input_shapes)
            self._compiled._builder.ledger.reserve(scope, variant.plan.execution_bytes)
            wiring = Wiring(scope, variant, self._choices, {})
            clears = not self._compiled.batchable
            return self._adopt(StagedExecution(scope, self.workload, wiring, clears=clears, profile=profile))

    def run(
        self,
        inputs: Mapping[str, ArrayLike],
        push_constants: PushConstants | None = None,
        timeout: float | None = None,
    ) -> dict[str, NDArray[Any]]:
        """Run on arrays. One extra leading axis on every input is a batch, and the outputs gain it."""
        expect(inputs, Mapping, "give the inputs as a dict of arrays by name")
        arrays = {name: np.asarray(value) for name, value in inputs.items()}
        rows, shapes = self.workload.check_inputs(arrays)
        pushed = self.workload.check_push_constants(push_constants)
        total = rows or 1
        # Powers of two, so that few batch sizes are ever compiled.
        batch = min(1 << (total - 1).bit_length(), _LARGEST_RUN_BATCH) if self._compiled.batchable else 1
        execution = self._staged_for_run(batch, shapes)
        execution.wait(timeout)  # for a run that timed out earlier
        results = {
            name: np.empty((total, *out.shape[1:]), out.dtype) for name, out in execution.outputs.items()
        }
        for start in range(0, total, batch):
            count = min(batch, total - start)
            for name, array in arrays.items():
                execution.inputs[name][:count] = array if rows is None else array[start : start + count]
            execution.run(pushed, timeout=timeout)
            for name, result in results.items():
                result[start : start + count] = execution.outputs[name][:count]
        return {name: result[0, ...] for name, result in results.items()} if rows is None else results

    def _staged_for_run(self, batch: int, shapes: Mapping[str, Shape]) -> StagedExecution:
        key = (batch, tuple(shapes.values()))
        if key not in self._for_run:
            if len(self._for_run) == _KEPT_RUN_EXECUTIONS:
                self._for_run.popitem(last=False)[1].close()
            self._for_run[key] = self.stage(batch, shapes)
        self._for_run.move_to_end(key)
        return self._for_run[key]

    def _variant(self, holder: Scope, batch: int, input_shapes: InputShapes) -> Variant:
        variant = self._compiled._variant(holder, self._choices, batch, input_shapes)
        self._configured = True
        return variant

    def _adopt(self, execution: Made) -> Made:
        self._executions.add(execution)
        execution._scope.defer(lambda: self._executions.discard(execution))
        return execution

    def _close_executions(self) -> None:
        for execution in list(self._executions):
            execution.close()

    def _storage(self, key: Resource | str | int, kind: ResourceKind) -> Storage:
        resource = self.workload.resource(key)
        if resource.kind is not kind:
            raise UsageError(f"{resource.name!r} is a {resource.kind}, so it has no {kind} tiling")
        return self.workload._structure.storage_of[resource]

    def _set_tiling(self, storage: Storage, tiling: Tiling) -> None:
        self._check_unconfigured("select a tiling")
        name, fixed = storage.members[0].name, self._compiled._choices.tilings.get(storage, tiling)
        if tiling not in storage.tilings:
            reason = (
                "explicit strides or a storage buffer alias" if tiling is Tiling.OPTIMAL else "image aliasing"
            )
            raise UsageError(f"{name!r} cannot have {tiling} tiling, because of {reason}")
        if fixed is not tiling:
            raise UsageError(f"the shared pipelines were built with {fixed} tiling for {name!r}")
        self._choices.tilings[storage] = tiling

    def _check_unconfigured(self, action: str) -> None:
        self._check_open()
        if self._configured:
            raise UsageError(f"the session is already configured; {action} before that, or use a new session")
