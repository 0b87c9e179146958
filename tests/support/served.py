"""Fixtures and small models for tests of a live server. A conftest.py imports the fixtures that it offers."""

from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest

from tests.support.faults import Faults
from tests.support.server import running_server
from tests.support.tosa import Graph, convert
from vgfclient import VgfError
from vgfserve.vgf import VgfBuilder


def adder(value, shape=(4,)):
    """output_0 = input_0 + value. The constant has the input's size, unless that is dynamic."""
    graph = Graph()
    x = graph.input(shape, "i32")
    constant = graph.constant(np.full([max(size, 1) for size in shape], value), "i32")
    return convert(graph.mlir(graph.op("add", [x, constant], x.type)))


def add(client, model, x=0, shape=(4,), **options):
    """What an `adder` makes of a tensor full of `x`."""
    y = client.run(model, {"input_0": np.full(shape, x, np.int32)}, **options)["output_0"]
    assert y.shape == shape
    assert (y == y.flat[0]).all()
    return int(y.flat[0])


def answer_or_code(client, model):
    try:
        return add(client, model)
    except VgfError as error:
        return error.code.name


def tiling(shape, multiples):
    """output_0 repeats input_0, so a small request gets a large answer."""
    graph = Graph()
    x = graph.input(shape, "i32")
    result = [size * times if size > 0 else -1 for size, times in zip(shape, multiples, strict=True)]
    return convert(graph.mlir(graph.op("tile", [x, graph.shape(multiples)], (result, "i32"))))


def shader(body, head="", dispatch=(1,), length=4):
    """A model that runs the GLSL statements `body` over int x[length] and y[4], with i the invocation."""
    builder = VgfBuilder()
    x, y = builder.input("input_0", np.int32, [length]), builder.output("output_0", np.int32, [4])
    code = f"""#version 450
{head}
layout(local_size_x = 4) in;
layout(binding = 0) buffer X {{ int x[]; }};
layout(binding = 1) buffer Y {{ int y[]; }};
void main() {{ uint i = gl_LocalInvocationID.x; {body} }}
"""
    builder.shader("kernel", code, inputs=[x], outputs=[y], dispatch=dispatch)
    return builder.to_bytes()


def in_threads(count, function):
    with ThreadPoolExecutor(count) as threads:
        return list(threads.map(function, range(count)))


@pytest.fixture(scope="package")
def live(tmp_path_factory):
    """A server that tests share, with `faults`, a watched `folder`, and `adder(1)` as "plus1"."""
    root = tmp_path_factory.mktemp("live")
    faults, folder = Faults(root), root / "models"
    folder.mkdir()
    with running_server(
        root, "--models", folder, "--poll-seconds", 0.1, "--front-ends", 2, prelude=faults.prelude
    ) as server:
        server.faults, server.folder = faults, folder
        with server.client() as client:
            client.upload(adder(1), name="plus1")
        yield server
        assert "Traceback" not in server.log()


@pytest.fixture
def live_client(live):
    with live.client() as client:
        yield client


@pytest.fixture
def live_channel(live):
    with grpc.insecure_channel(live.address) as channel:
        yield channel


@pytest.fixture
def cpu_only(live):
    """For what must never be tried on a real GPU."""
    if not live.metric("vgf_device_info", type="cpu"):
        pytest.skip("runs only on a CPU device")
