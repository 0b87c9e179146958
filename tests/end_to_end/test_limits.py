"""The limits that depend on what the real engine finds out about a model."""

from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest

from tests.support import pte
from tests.support.faults import Faults
from tests.support.programs import assert_results, load_case
from tests.support.served import add, adder, in_threads, tiling
from tests.support.server import running_server, wait_until
from tests.support.streams import RawStream, refused
from tests.support.tosa import Graph, convert
from vgfclient import VgfError

LIMITS = {
    "max-tensor-bytes": 200_000,
    "max-queued-bytes": 450_000,
    "max-model-device-bytes": 50_000_000,
    "max-operators": 5,
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("limits")
    faults = Faults(folder)
    environment = {
        "VGF_SERVE_" + name.upper().replace("-", "_"): str(value) for name, value in LIMITS.items()
    }
    with running_server(folder, prelude=faults.prelude, environment=environment) as server:
        server.faults = faults
        with server.client() as client:
            client.upload(adder(1, (-1,)), name="plus1")
        yield server


@pytest.fixture
def client(server):
    with server.client() as client:
        yield client


@pytest.fixture
def channel(server):
    wait_until(lambda: server.metric("vgf_streams") == 0)
    with grpc.insecure_channel(server.address) as channel:
        yield channel


def test_a_small_file_that_declares_a_terabyte(client):
    with refused("RESOURCE_EXHAUSTED", "--max-tensor-bytes"):
        client.upload(tiling((1, 1, 1), [1 << 13, 1 << 13, 1 << 12]))


def test_device_memory_for_one_model(client):
    graph = Graph()  # a small answer, from a 64 MB tensor that passes between two kernels
    x = graph.input((1, -1, 1), "f32")
    zero = graph.constant([0], "f32")
    outer = graph.op(
        "matmul", [x, graph.constant(np.ones((1, 1, 4096)), "f32"), zero, zero], ((1, -1, 4096), "f32")
    )
    y = graph.op("matmul", [outer, graph.constant(np.ones((1, 4096, 1)), "f32"), zero, zero], x.type)
    model = client.upload(convert(graph.mlir(y)))
    assert client.run(model, {"input_0": np.ones((1, 1, 1), np.float32)})["output_0"].item() == 4096
    with refused("RESOURCE_EXHAUSTED", "device memory per model"):
        client.run(model, {"input_0": np.ones((1, 4096, 1), np.float32)})


@pytest.mark.parametrize("length", [4, -1])
def test_operators_per_graph(client, length):
    graph = Graph()
    y = x = graph.input((length,), "i32")
    for _ in range(6):
        y = graph.op("add", [x, y], x.type)
    with refused("RESOURCE_EXHAUSTED", "operators per graph"):
        add(client, client.upload(convert(graph.mlir(y))))


@pytest.mark.parametrize("length", [4, -1])
def test_outputs_count_as_tensors(client, length):
    with refused("RESOURCE_EXHAUSTED", "output_0.*--max-tensor-bytes"):
        add(client, client.upload(tiling((length,), [20_000])))


@pytest.mark.parametrize(("fault", "length"), [("slow-build", 10_001), ("slow-device", 10_002)])
def test_whatever_is_queued_has_room_for_its_dynamic_outputs(server, channel, fault, length):
    """Ten inputs would fit in the queue, but only five with their outputs."""
    before = server.metric("vgf_requests_total", status="RESOURCE_EXHAUSTED")
    with RawStream(channel, "plus1") as stream:
        with server.faults.during(fault):
            for _ in range(10):
                stream.run(np.arange(length))
            wait_until(lambda: server.metric("vgf_requests_total", status="RESOURCE_EXHAUSTED") == before + 5)
        assert [stream.receive().HasField("error") for _ in range(10)] == [False] * 5 + [True] * 5


def test_overload_is_refused_and_holds_no_more_than_the_limit(server):
    x = np.arange(10_000, dtype=np.int32)

    def work(_number):
        with server.client() as client:  # a new connection each time
            return list(client.stream("plus1", [{"input_0": x}] * 16, return_errors=True))

    for _ in range(2):
        with ThreadPoolExecutor(1) as thread:
            before = server.metric("vgf_requests_total", status="RESOURCE_EXHAUSTED")
            with server.faults.during("slow-device"):
                answers = thread.submit(in_threads, 8, work)
                wait_until(
                    lambda n=before: (
                        server.metric("vgf_requests_total", status="RESOURCE_EXHAUSTED") > n + 100
                    )
                )
                assert server.metric("vgf_queued_bytes") <= LIMITS["max-queued-bytes"]
            outcomes = [answer for batch in answers.result() for answer in batch]
        errors = [answer for answer in outcomes if isinstance(answer, VgfError)]
        assert all("--max-queued-bytes" in str(error) for error in errors)
        assert len(errors) < len(outcomes)
        assert all((answer["output_0"] == x + 1).all() for answer in outcomes if isinstance(answer, dict))
        wait_until(lambda: server.metric("vgf_queued_bytes") == server.metric("vgf_streams") == 0)


def test_the_size_limits_apply_to_calls(client):
    case = load_case("programs", "running_total")
    model, call = client.upload(case.program), case.calls[0]
    with refused("RESOURCE_EXHAUSTED", "--max-tensor-bytes"):
        client.call(model, np.zeros((12_501, 1, 4), np.float32))
    with refused("RESOURCE_EXHAUSTED", "limit on operators"):
        client.upload(load_case("programs", "decoder").program)
    assert_results(client.call(model, *call.arguments), call.results)


def test_float_edges_that_are_over_the_size_limit_keep_only_call_from_running(client):
    graph = Graph()
    x = graph.input((60_000,), "i8")
    vgf = convert(graph.mlir(graph.op("reverse", [x], x.type, axis=0)))
    float32, int8 = 6, 1  # ExecuTorch's numbers for them
    method = pte.Method()
    edges = [method.tensor([60_000], scalarType=each) for each in (float32, int8, int8, float32)]
    method.inputs, method.outputs = edges[:1], edges[3:]
    method.convert(pte.QUANTIZE, edges[0], 0.5, 0, edges[1])
    method.delegate(*edges[1:3])
    method.convert(pte.DEQUANTIZE, edges[2], 0.5, 0, edges[3])
    model, integers = client.upload(pte.program(vgf, method)), np.arange(60_000).astype(np.int8)
    assert_results([client.run(model, {"input_0": integers})["output_0"]], [integers[::-1]])
    with refused("RESOURCE_EXHAUSTED", "--max-tensor-bytes"):
        client.call(model, np.zeros(60_000, np.float32))
