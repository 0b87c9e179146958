"""What the server needs of the runtime beyond its public names. Internal to this project."""

from dataclasses import replace

from vgfserve.runtime._build.compiled import CompiledExecution
from vgfserve.runtime._workload.structure import Structure
from vgfserve.runtime._workload.workload import Workload


def trial_workload(workload: Workload) -> Workload:
    """With one workgroup for each shader, so that a run is brief even if zeros make no sense to it."""
    if workload.graph_only:
        return workload
    file = workload._structure.file
    segments = tuple(replace(segment, dispatch=(1, 1, 1)) for segment in file.segments)
    return Workload(Structure(replace(file, segments=segments)))


def is_batchable(workload: Workload, backend: str) -> bool:
    """What `CompiledExecution.batchable` will say on this back end. It needs no device."""
    return workload._structure.is_batchable(backend)


def check_without_shapes(compiled: CompiledExecution) -> None:
    """Make every check that needs no input shapes, raising what a build would. It builds nothing."""
    compiled._check_open()
    compiled._builder.check_without_shapes(compiled._choices)
