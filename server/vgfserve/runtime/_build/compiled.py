"""Compiled state that sessions share."""

from collections.abc import Mapping

from vgfserve.compiler import Precision
from vgfserve.gpu.device import temporary
from vgfserve.runtime._build.choices import Draft
from vgfserve.runtime._build.options import Limits, SessionOptions
from vgfserve.runtime._build.plan import Plan
from vgfserve.runtime._build.shapes import InputShapes, input_shapes_of
from vgfserve.runtime._build.variant_cache import VariantCache
from vgfserve.runtime._build.variants import VariantBuilder
from vgfserve.runtime._context.closable import Closable
from vgfserve.runtime._context.context import Context, device_of
from vgfserve.runtime._errors import UnsupportedError, UsageError, expect
from vgfserve.runtime._workload.executables import ModuleImplementation
from vgfserve.runtime._workload.model import Method
from vgfserve.runtime._workload.resources import Shape
from vgfserve.runtime._workload.workload import Workload, definition_of, model_of


class CompiledExecution(Closable):
    """The pipelines and weights of one workload on one context. Thread-safe.

    It holds a plan for each method, batch size and set of input shapes, up to `max_shapes` sets; the least
    recently used set is then dropped. `modules` implements placeholder modules by name. Where no `method` is
    named, it is the one that `Session.run` runs. `precision` is the level of its `options`, or None on the
    data-graph back end, where the driver decides.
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
        self.precision = precision_on(context, options)
        model, opened = model_of(workload), device_of(context)
        self.batchable = model.default is not None and model.default.is_batchable(context.backend)
        draft = Draft()
        for name, implementation in (modules or {}).items():
            draft.bind_module(workload.placeholder_module(name), implementation)
        builder = VariantBuilder(opened, model, limits or Limits(), options)
        with opened.building() as scope:
            self._variants = VariantCache(
                scope, opened, model.default, builder, draft, backend=context.backend, max_shapes=max_shapes
            )
            super().__init__(scope)

    @property
    def device_bytes(self) -> int:
        """The memory of its weights and state, and of the open executions of all its sessions."""
        return self._variants.builder.ledger.used

    def compile(self, batch: int = 1, input_shapes: InputShapes = None, *, method: str | None = None) -> Plan:
        """Build a plan, unless it is cached. Other threads may go on running those that are."""
        self._check_open()
        definition = definition_of(self.workload, method)
        with temporary(self._scope.device) as holder:
            return self._variants.get(holder, None, definition, batch, input_shapes).plan

    def is_compiled(
        self, batch: int = 1, input_shapes: InputShapes = None, *, method: str | None = None
    ) -> bool:
        return self._variants.has(definition_of(self.workload, method), batch, input_shapes)

    def output_shapes(
        self, input_shapes: InputShapes = None, *, method: str | None = None
    ) -> dict[str, Shape]:
        """Infer and check shapes, without building anything."""
        variants, definition = self._variants, definition_of(self.workload, method)
        given = input_shapes_of(definition, input_shapes)
        if not isinstance(definition, Method):
            return {resource.name: resource.shape for resource in definition.results}
        shapes = variants.builder.shapes(definition, variants.choices(), given)
        return {resource.name: shapes[resource] for resource in definition.results}


def variants_of(compiled: CompiledExecution) -> VariantCache:
    return compiled._variants


def precision_on(context: Context, options: SessionOptions) -> Precision | None:
    """The level that graphs get, or None if the driver decides. Raises if it cannot be the one asked for."""
    level = Precision(options.precision)
    if context.backend == "compute":
        return level
    if level is not Precision.DEFAULT:
        raise UnsupportedError(
            f"{level} precision needs the compute back end, since a driver's data graphs round as the driver "
            'likes; choose it with --backend compute, or Context.create(backend="compute")'
        )
    return None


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
