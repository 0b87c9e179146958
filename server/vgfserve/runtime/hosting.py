"""What the server and the commands need of the runtime beyond its public names. Internal to this project."""

from dataclasses import replace

from vgfserve.runtime._build.compiled import CompiledExecution, variants_of
from vgfserve.runtime._build.plan import programs_of
from vgfserve.runtime._context.closable import check_open
from vgfserve.runtime._context.context import device_of
from vgfserve.runtime._execute.wiring import check_stageable
from vgfserve.runtime._workload.executables import ExecutableKind
from vgfserve.runtime._workload.model import Method
from vgfserve.runtime._workload.workload import Workload, method_of, model_of

__all__ = ["check_without_shapes", "free_variants", "is_batchable", "programs_of", "trial_workload"]


def trial_workload(workload: Workload) -> Workload:
    """With one workgroup for each shader, so that a run is brief even if zeros make no sense to it."""
    if workload.graph_only:
        return workload
    model = model_of(workload)
    return Workload(replace(model, methods={name: _brief(each) for name, each in model.methods.items()}))


def is_batchable(workload: Workload, backend: str) -> bool:
    """What `CompiledExecution.batchable` will say on this back end. It needs no device."""
    return method_of(workload).is_batchable(backend)


def check_without_shapes(compiled: CompiledExecution) -> None:
    """Raise the error that staging would raise whatever the input shapes. It builds and fixes nothing."""
    check_open(compiled)
    variants = variants_of(compiled)
    steps = variants.builder.check_without_shapes(variants.method, variants.choices())
    check_stageable(device_of(compiled.context).device, variants.method, steps)


def free_variants(compiled: CompiledExecution) -> None:
    """Free its pipelines and device memory, but keep what it has read and hashed for the next build."""
    variants_of(compiled).clear()


def _brief(method: Method) -> Method:
    steps = tuple(
        replace(step, dispatch=(1, 1, 1)) if step.kind is ExecutableKind.COMPUTE else step
        for step in method.steps
    )
    return replace(method, steps=steps)
