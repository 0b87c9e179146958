from collections import defaultdict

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
from vgfserve.gpu.device import Device
from vgfserve.runtime import Session


@pytest.fixture(params=[Session.run, run_bound], ids=["staged", "prepared"])
def run(request):
    """Runs a workload once, in each of the two ways, and returns its output "y"."""

    def run(on, workload, **inputs):
        with Session(on, workload) as session:
            return request.param(session, inputs)["y"]

    return run


@pytest.fixture
def device_calls(monkeypatch):
    """The arguments, after the device, of each call that creates, binds or destroys something, by name."""
    calls, call = defaultdict(list), Device.call

    def watch(device, name, *arguments):
        calls[name].append(arguments)
        call(device, name, *arguments)

    monkeypatch.setattr(Device, "call", watch)
    return calls
