"""One user's way to run a workload."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, TypeVar

from numpy.typing import ArrayLike, NDArray

from vgfserve.gpu.data_graph import can_describe_binaries
from vgfserve.gpu.device import Scope, temporary
from vgfserve.runtime._build.choices import Draft, Tilings, tiling_of
from vgfserve.runtime._build.compiled import CompiledExecution, variants_of
from vgfserve.runtime._build.options import DataGraphBinary, SessionOptions
from vgfserve.runtime._build.shapes import InputShapes
from vgfserve.runtime._build.variants import Variant
from vgfserve.runtime._context.closable import Closable, keep_alive
from vgfserve.runtime._context.context import Context, device_of
from vgfserve.runtime._errors import UnsupportedError, UsageError, expect
from vgfserve.runtime._execute.arrays import ArrayRunner, Results
from vgfserve.runtime._execute.bindings import BindingSet, take_snapshot
from vgfserve.runtime._execute.prepared import PreparedExecution
from vgfserve.runtime._execute.sequence import Sequence
from vgfserve.runtime._execute.staged import StagedExecution
from vgfserve.runtime._execute.wiring import Wiring
from vgfserve.runtime._workload.executables import Executable, ExecutableKind, Module, ModuleImplementation
from vgfserve.runtime._workload.model import FORWARD, Definition, Storage
from vgfserve.runtime._workload.resources import Resource, ResourceKind, Tiling
from vgfserve.runtime._workload.workload import (
    PushConstants,
    Workload,
    definition_of,
    model_of,
)

Made = TypeVar("Made", bound=Closable)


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
        self._opened = device_of(context)
        with self._opened.building() as scope:
            if isinstance(source, Workload):
                with CompiledExecution(context, source, options=options) as compiled:
                    keep_alive(compiled, scope)
            else:
                compiled = source
                if compiled.context is not context:
                    raise UsageError("the CompiledExecution was created for another context")
                if options is not None:
                    raise UsageError("pass the options to the CompiledExecution, which builds the pipelines")
                if not keep_alive(compiled, scope):
                    raise UsageError("the CompiledExecution is closed; create another")
            super().__init__(scope)
        self.context = context
        self.workload: Workload = compiled.workload
        self._variants = variants_of(compiled)
        self._draft = Draft(tilings=dict(self._shared_tilings()))
        self._configured = False
        self._children: set[Closable] = set()  # its executions and sequences
        self._arrays = ArrayRunner(scope, self.workload, self._variants, self._stage)
        scope.defer(self._close_children)

    def bind_module(self, module: Module | str | int, implementation: ModuleImplementation) -> None:
        """Implement a placeholder module, given by name or position among the placeholders."""
        self._check_unconfigured("bind a module")
        self._draft.bind_module(self.workload.placeholder_module(module), implementation)

    def bind_data_graph_binary(self, binary: DataGraphBinary, executable: Executable | str | int = 0) -> None:
        """Build a graph's pipeline from a binary, and not from its module, which may then be missing."""
        self._check_unconfigured("bind a binary")
        graph = self.workload.executable(executable)
        if graph.kind is not ExecutableKind.GRAPH:
            raise UsageError(f"only a graph can have a binary, and executable {graph.index} is {graph}")
        if graph.module in self._draft.modules or graph.module in self._variants.choices().modules:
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
        self._draft.binaries[graph] = replace(binary, selector=bytes(binary.selector))

    def set_tensor_tiling(self, resource: Resource | str | int, tiling: Tiling) -> None:
        """Select the tiling of a public tensor, and so of its whole alias group."""
        self._set_tiling(self._storage(resource, ResourceKind.TENSOR), Tiling(tiling))

    def set_image_tiling(self, resource: Resource | str | int, tiling: Tiling) -> None:
        self._set_tiling(self._storage(resource, ResourceKind.IMAGE), Tiling(tiling))

    def tensor_tiling(self, resource: Resource | str | int) -> Tiling:
        return tiling_of(self._storage(resource, ResourceKind.TENSOR), self._draft.tilings)

    def image_tiling(self, resource: Resource | str | int) -> Tiling:
        return tiling_of(self._storage(resource, ResourceKind.IMAGE), self._draft.tilings)

    def configure(self, input_shapes: InputShapes = None) -> None:
        """Build the pipelines, or reuse the shared ones, and fix this session's choices.

        Whatever needs them first does this by itself. A dynamic workload is built once its shapes are known.
        After a failure, the choices may be changed and configuring tried again.
        """
        self._check_open()
        if self.workload.dynamic and input_shapes is None:
            self._variants.choices(self._draft).check_complete(self.workload.executables)
            self._configured = True
            return
        default = model_of(self.workload).default
        for definition in [default] if default else model_of(self.workload).interface.methods.values():
            with temporary(self._scope.device) as holder:
                self._variant(holder, definition, 1, input_shapes)

    def create_binding_set(self) -> BindingSet:
        self._check_open()
        return BindingSet(self.context, self.workload, self)

    def prepare(self, bindings: BindingSet, input_shapes: InputShapes = None) -> PreparedExecution:
        """Snapshot a binding set. Dynamic inputs have their allocations' shapes, or else `input_shapes`."""
        self._check_open()
        expect(bindings, BindingSet, "give the result of `create_binding_set`")
        snapshot = take_snapshot(bindings, self)
        shapes = {**snapshot.input_shapes(self.workload.inputs), **(input_shapes or {})}
        definition = definition_of(self.workload, None)
        if self._variants.builder.lower(definition).uses_state:
            raise UnsupportedError(
                "a prepared execution cannot run a method that has state; use `call`, `sequence` or `stage`"
            )
        with self._opened.building() as scope:
            variant = self._variant(scope, definition, 1, shapes)
            internal = sum(size for storage, size in variant.storage_sizes.items() if not storage.is_public)
            self._variants.builder.ledger.reserve(scope, internal + variant.plan.scratch_bytes)
            pushed = self.workload.check_push_constants(snapshot.push_constants)
            execution = PreparedExecution(scope, variant, self._draft.tilings, snapshot.bound, pushed)
            return self._adopt(scope, execution)

    def stage(
        self,
        batch: int = 1,
        input_shapes: InputShapes = None,
        profile: bool = False,
        *,
        method: str | None = None,
        timestamps: bool = True,
    ) -> StagedExecution:
        """An execution that owns all its memory and takes NumPy arrays. `profile` times each step.

        Unless a `method` is named, it runs what `run` does. Without `timestamps` a run is some microseconds
        quicker, and has no `gpu_seconds`.
        """
        if profile and not timestamps:
            raise UsageError("a profile needs timestamps")
        return self._stage(definition_of(self.workload, method), batch, input_shapes, profile, timestamps)

    def run(
        self,
        inputs: Mapping[str, ArrayLike],
        push_constants: PushConstants | None = None,
        timeout: float | None = None,
    ) -> dict[str, NDArray[Any]]:
        """Run on arrays. One extra leading axis on every input is a batch, and the outputs gain it."""
        expect(inputs, Mapping, "give the inputs as a dict of arrays by name")
        return self._arrays.run(inputs, push_constants, timeout)

    def call(
        self,
        *arguments: ArrayLike,
        method: str = FORWARD,
        push_constants: PushConstants | None = None,
        timeout: float | None = None,
    ) -> Results:
        """Call a method as it was exported. One extra leading axis on every argument is a batch.

        Every row starts from the initial state.
        """
        return self._arrays.prepare_call(arguments, method, push_constants, timeout, None)()

    def sequence(self) -> Sequence:
        """State of its own, from the initial values. Any session of the same CompiledExecution can run it."""
        self._check_open()
        with self._opened.building() as scope:
            sequence = Sequence(scope, self._variants.builder.state_pool(), self._arrays)
            return self._adopt(scope, sequence)

    def _stage(
        self,
        definition: Definition,
        batch: int,
        input_shapes: InputShapes,
        profile: bool = False,
        timestamps: bool = False,
    ) -> StagedExecution:
        self._check_open()
        builder = self._variants.builder
        with self._opened.building() as scope:
            variant = self._variant(scope, definition, batch, input_shapes)
            builder.ledger.reserve(scope, variant.plan.execution_bytes)
            wiring = Wiring(scope, variant, self._draft.tilings, {})
            state = builder.state_pool() if variant.method.uses_state else None
            clears = not definition.is_batchable(self.context.backend)
            execution = StagedExecution(
                scope, wiring, state, clears=clears, profile=profile, timestamps=timestamps
            )
            return self._adopt(scope, execution)

    def _variant(
        self, holder: Scope, definition: Definition, batch: int, input_shapes: InputShapes
    ) -> Variant:
        variant = self._variants.get(holder, self._draft, definition, batch, input_shapes)
        self._configured = True
        return variant

    def _adopt(self, scope: Scope, child: Made) -> Made:
        self._children.add(child)
        scope.defer(lambda: self._children.discard(child))
        return child

    def _close_children(self) -> None:
        for child in list(self._children):
            child.close()

    def _storage(self, key: Resource | str | int, kind: ResourceKind) -> Storage:
        resource = self.workload.resource(key)
        if resource.kind is not kind:
            raise UsageError(f"{resource.name!r} is a {resource.kind}, so it has no {kind} tiling")
        return self._variants.builder.lower(definition_of(self.workload, None)).storage_of[resource]

    def _shared_tilings(self) -> Tilings:
        """Those that the shared pipelines were built with, once there are any."""
        fixed = self._variants.fixed
        return fixed.tilings if fixed else {}

    def _set_tiling(self, storage: Storage, tiling: Tiling) -> None:
        self._check_unconfigured("select a tiling")
        name, fixed = storage.members[0].name, self._shared_tilings().get(storage, tiling)
        if tiling not in storage.tilings:
            reason = (
                "explicit strides or a storage buffer alias" if tiling is Tiling.OPTIMAL else "image aliasing"
            )
            raise UsageError(f"{name!r} cannot have {tiling} tiling, because of {reason}")
        if fixed is not tiling:
            raise UsageError(f"the shared pipelines were built with {fixed} tiling for {name!r}")
        self._draft.tilings[storage] = tiling

    def _check_unconfigured(self, action: str) -> None:
        self._check_open()
        if self._configured:
            raise UsageError(f"the session is already configured; {action} before that, or use a new session")
