"""Fixtures for tests that use a Vulkan device. A conftest.py imports those that it offers."""

import os

import pytest

from vgfserve.gpu.instance import VALIDATION_VARIABLE, find_emulation_layers
from vgfserve.runtime import Context, DeviceUnavailableError, Feature, supports


def missing(what):
    (pytest.fail if os.environ.get("VGF_TEST_REQUIRE_TOOLS") else pytest.skip)(f"{what} is not installed")


@pytest.fixture(scope="session")
def context():
    """The compute back end on the best device."""
    with Context.create(backend="compute") as context:
        yield context


@pytest.fixture
def cpu_context():
    """A context of the test's own, for what must never be tried on a real GPU."""
    try:
        context = Context.create("cpu", "compute")
    except DeviceUnavailableError:
        pytest.skip("runs only on a CPU device")
    with context:
        yield context


@pytest.fixture(scope="session")
def graph_context():
    """The data-graph back end, on Arm's emulation layers."""
    if not find_emulation_layers():
        missing("vgf-serve[emulation]")
    with Context.create(backend="data-graph") as context:
        yield context


@pytest.fixture(params=["context", "graph_context"], ids=["compute", "data-graph"])
def any_context(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def glslang():
    if not supports(Feature.GLSL_MODULES):
        missing("glslang")


@pytest.fixture
def validating():
    if os.environ.get(VALIDATION_VARIABLE) != "1":
        pytest.skip(f"needs {VALIDATION_VARIABLE}=1")
