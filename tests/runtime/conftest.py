import pytest

from tests.support.devices import (  # noqa: F401
    any_context,
    context,
    cpu_context,
    glslang,
    graph_context,
    validating,
)
from tests.support.workloads import run_bound
from vgfserve.runtime import Session


@pytest.fixture(params=[Session.run, run_bound], ids=["staged", "prepared"])
def run(request):
    """Runs a workload once, in each of the two ways, and returns its output "y"."""

    def run(context, workload, **inputs):
        with Session(context, workload) as session:
            return request.param(session, inputs)["y"]

    return run
