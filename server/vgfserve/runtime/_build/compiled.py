"""Compiled state that sessions share."""

import threading
from collections import OrderedDict
from collections.abc import Mapping, Sequence

from vgfserve.compiler import Options
from vgfserve.gpu.device import Scope, temporary
from vgfserve.runtime._context.closable import Closable
from vgfserve.runtime._context.context import Context
from vgfserve.runtime._errors import InvalidWorkloadError, UnsupportedError, UsageError, expect, integers
from vgfserve.runtime._workload.executables import ExecutableKind, Module, ModuleImplementation
from vgfserve.runtime._build.options import Limits, SessionOptions
from vgfserve.runtime._build.plan import Plan
from vgfserve.runtime._workload.resources import Shape
from vgfserve.runtime._build.shapes import input_shapes_of
from vgfserve.runtime._build.stages import Choices
from vgfserve.runtime._build.variants import Variant, VariantBuilder
from vgfserve.runtime._workload.workload import Workload
from vgfserve.vgf import Language

InputShapes = Mapping[str, Sequence[int]] | None


class CompiledExecution(Closable):
    """The pipelines and weights of one workload on one context. Thread-safe.

    It holds a plan for each batch size and set of input shapes, up to `max_shapes` sets; the least recently
    used set is then dropped. `modules` implements placeholder modules by name.
    """

    def __init__(
        self,
        context: Context,
        workload: Workload,
        modules: Mapping[str, ModuleImplementation] | None = None,
        limits: Limits | None = None,
        max_shapes: int = 8,
        options: SessionOptions | None = None,
    ) -> None:
        expect(workload, Workload, "give a CompiledExecution a Workload")
        expect(context, Context, "give a CompiledExecution a Context")
        expect(limits, Limits | None, "give the limits as Limits")
        expect(options, SessionOptions | None, "give the options as SessionOptions")
        options = options or SessionOptions()
        _check_options(context, options)
        if max_shapes < 1:
            raise UsageError(f"max_shapes must be at least 1, not {max_shapes}")
        self.context = context
        self.workload = workload
        self.batchable = workload._structure.is_batchable(context.backend)
        self._choices = Choices()
        for name, implementation in (modules or {}).items():
            bind_module(self._choices, workload.placeholder_module(name), implementation)
        self._built = False
        self._max_shapes = max_shapes
        self._builder = VariantBuilder(context, workload._structure, limits or Limits(), options)
        self._variants: OrderedDict[tuple[Shape, ...], dict[int, Variant]] = OrderedDict()
        self._variants_lock = threading.Lock()
        self._build_lock = threading.Lock()
        with context._building() as scope:
            scope.defer(lambda: self._trim(0))
            super().__init__(scope)

    @property
    def device_bytes(self) -> int:
        """The memory of its weights, and of the open executions of all its sessions."""
        return self._builder.ledger.used

    def compile(self, batch: int = 1, input_shapes: InputShapes = None) -> Plan:
        """Build a plan, unless it is cached. Other threads may go on running those that are."""
        self._check_open()
        with temporary(self._scope.device) as holder:
            return self._variant(holder, self._choices, batch, input_shapes).plan

    def is_compiled(self, batch: int = 1, input_shapes: InputShapes = None) -> bool:
        return batch in self._variants.get(input_shapes_of(self.workload._structure, input_shapes), ())

    def output_shapes(self, input_shapes: InputShapes = None) -> dict[str, Shape]:
        """Infer and check shapes, without building anything."""
        shapes = self._builder.shapes(self._choices, input_shapes_of(self.workload._structure, input_shapes))
        return {resource.name: shapes[resource] for resource in self.workload.outputs}

    @property
    def _options(self) -> Options:
        return self._builder.compiler_options

    @_options.setter
    def _options(self, options: Options) -> None:
        self._builder.compiler_options = options

    def _variant(self, holder: Scope, choices: Choices, batch: int, input_shapes: InputShapes) -> Variant:
        """A variant that lives at least as long as `holder`. The first one built fixes the choices."""
        [batch] = integers([batch], "the batch size")
        if batch < 1 or (batch > 1 and not self.batchable):
            allowed = (
                "at least 1" if self.batchable else "1 for this workload and back end; run its rows in turn"
            )
            raise UsageError(f"the batch size is {batch}, but must be {allowed}")
        key = input_shapes_of(self.workload._structure, input_shapes)
        if variant := self._cached(holder, choices, key, batch):
            return variant
        with self._build_lock:
            if variant := self._cached(holder, choices, key, batch):
                return variant
            with temporary(holder.device) as building:
                if not building.hold(self._scope):
                    self._check_open()
                choices = self._merge(choices)
                with self.context._building() as scope:
                    variant = self._builder.build(scope, choices, batch, key)
                    holder.hold(scope)
                    self._publish(choices, key, variant)
        return variant

    def _cached(self, holder: Scope, choices: Choices, key: tuple[Shape, ...], batch: int) -> Variant | None:
        with self._variants_lock:
            variant = self._variants.get(key, {}).get(batch)
            if variant:
                self._merge(choices)
                self._variants.move_to_end(key)
                holder.hold(variant.scope)
            return variant

    def _publish(self, choices: Choices, key: tuple[Shape, ...], variant: Variant) -> None:
        with self._variants_lock:
            if not self._built:
                in_graphs = [
                    each for each in variant.structure.storages if any(m._in_graph for m in each.members)
                ]
                tilings = {storage: choices.tiling(storage) for storage in in_graphs}
                self._choices, self._built = Choices(choices.modules, choices.binaries, tilings), True
            self._variants.setdefault(key, {})[variant.plan.batch] = variant
            self._variants.move_to_end(key)
        self._trim(self._max_shapes)

    def _merge(self, choices: Choices) -> Choices:
        """A session's choices together with those made here, which they must not contradict."""
        own = self._choices
        if choices is own:
            return own
        if not self._built:
            return Choices(own.modules | choices.modules, dict(choices.binaries), dict(choices.tilings))
        modules_differ = any(own.modules.get(module) != code for module, code in choices.modules.items())
        if modules_differ or any(own.binaries.get(graph) != code for graph, code in choices.binaries.items()):
            raise UsageError(
                "the shared pipelines were built from other modules or binaries; "
                "use another CompiledExecution"
            )
        for storage, tiling in own.tilings.items():
            if choices.tiling(storage) is not tiling:
                raise UsageError(
                    f"the shared pipelines were built with {tiling} tiling for {storage.members[0].name!r}; "
                    "select that tiling before configuring this session"
                )
        return own

    def _trim(self, keep: int) -> None:
        with self._variants_lock:
            dropped = [self._variants.popitem(last=False)[1] for _ in range(len(self._variants) - keep)]
        for variants in dropped:
            for variant in variants.values():
                variant.scope.release()


def bind_module(choices: Choices, module: Module, implementation: ModuleImplementation) -> None:
    expect(implementation, ModuleImplementation, "give a module's code as a ModuleImplementation")
    if module.kind is ExecutableKind.GRAPH and implementation.language is not Language.SPIRV:
        raise InvalidWorkloadError(
            f"module {module.name!r} is a graph, which must be SPIR-V and not source text"
        )
    if any(executable.module is module for executable in choices.binaries):
        raise UsageError(f"module {module.name!r} already has a binary; bind a module or a binary, not both")
    choices.modules[module] = implementation


def _check_options(context: Context, options: SessionOptions) -> None:
    needed = {
        "pipelineRobustness": options.robustness,
        "dataGraphNeuralAcceleratorStatistics": options.neural_statistics,
    }
    for feature, option in needed.items():
        if option is not None and feature not in context.features:
            raise UnsupportedError(
                f"these options need the Vulkan feature {feature}, "
                f"which is not enabled on {context.info.name}"
            )
    if options.neural_statistics is not None and context.backend != "data-graph":
        raise UnsupportedError("neural statistics need the data-graph back end")
