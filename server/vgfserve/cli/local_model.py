"""What the commands that open a file on this machine share."""

from vgfserve.runtime import Signature, Workload, hosting

from .options import choose_method


def find_method(workload: Workload, name: str | None) -> Signature:
    """With no name, what `run` takes and gives."""
    can_run = not hosting.is_whole_program(workload) or "forward" in workload.methods
    if name is not None and not workload.methods:
        hosting.check_methods(workload, "compute")  # it says why there are none
    return choose_method(name, workload.methods, hosting.signature(workload) if can_run else None)
