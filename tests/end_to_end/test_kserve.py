"""Triton's own client, against the real engine."""

import asyncio
import queue
import uuid
from pathlib import Path

import grpc
import ml_dtypes
import numpy as np
import pytest
import tritonclient.grpc as triton
import tritonclient.grpc.aio as triton_aio
from tritonclient.grpc import service_pb2, service_pb2_grpc
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from tests.support import toys
from tests.support.programs import assert_results, load_case
from tests.support.server import running_server
from vgfclient import Client
from vgfserve.vgf import VgfBuilder

SIZE, REGION_OFFSET = 1 << 20, 8
X = np.int32([-3, 1, -4, 2])


def inputs(**arrays):
    return [
        triton.InferInput(name, array.shape, np_to_triton_dtype(array.dtype)).set_data_from_numpy(array)
        for name, array in arrays.items()
    ]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with running_server(tmp_path_factory.mktemp("kserve"), "--shared-memory") as server:
        with Client(server.address) as client:
            client.upload(toys.absolute(), name="abs")
            client.upload(toys.sum_and_difference(), name="pair")
        yield server


@pytest.fixture
def client(server):
    """Triton's own client, unmodified."""
    with triton.InferenceServerClient(server.address) as client:
        yield client


@pytest.fixture
def stub(server):
    with grpc.insecure_channel(server.address) as channel:
        yield service_pb2_grpc.GRPCInferenceServiceStub(channel)


@pytest.fixture
def path():
    path = Path("/dev/shm", f"vgf-test-{uuid.uuid4()}")
    yield path
    path.unlink(missing_ok=True)


@pytest.fixture
def region(client, path):
    path.write_bytes(bytes(REGION_OFFSET + SIZE))
    client.register_system_shared_memory("region", f"/{path.name}", SIZE, REGION_OFFSET)
    yield path
    client.unregister_system_shared_memory()


def infer(client, model="abs", length=4, source=0, target=SIZE // 2, target_size=None):
    x = triton.InferInput("input_0", [length], "INT32").set_shared_memory("region", 4 * length, source)
    y = triton.InferRequestedOutput("output_0")
    y.set_shared_memory("region", target_size or 4 * length, target)
    return client.infer(model, [x], outputs=[y])


@pytest.mark.parametrize("x", [X, X[np.newaxis], np.stack([X, 2 * X, 3 * X])], ids=["bare", "one", "three"])
def test_with_and_without_a_batch_axis(client, x):
    result = client.infer("abs", inputs(input_0=x), model_version="1", request_id="seven")
    np.testing.assert_array_equal(result.as_numpy("output_0"), np.abs(x), strict=True)
    response = result.get_response()
    assert (response.model_name, response.model_version, response.id) == ("abs", "1", "seven")


def test_outputs_are_selected_and_classified(client):
    both = inputs(input_1=np.stack([X, -X]), input_0=np.zeros((2, 4), np.int32))
    result = client.infer("pair", both, outputs=[triton.InferRequestedOutput("output_1", class_count=2)])
    assert result.as_numpy("output_0") is None
    assert result.as_numpy("output_1").tolist() == [[b"4:2", b"3:0"], [b"2:3", b"1:1"]]


def test_the_asyncio_client(server):
    async def scenario():
        async with triton_aio.InferenceServerClient(server.address) as client:
            return await asyncio.gather(*(client.infer("abs", inputs(input_0=i * X)) for i in range(20)))

    assert [result.as_numpy("output_0")[0] for result in asyncio.run(scenario())] == list(range(0, 60, 3))


def test_a_stream_answers_in_order_and_survives_a_bad_request(client):
    answers = queue.SimpleQueue()
    client.start_stream(lambda result, error: answers.put(error or result))
    for index in range(100):
        x = X.astype(np.int8) if index == 5 else index * X
        client.async_stream_infer("abs", inputs(input_0=x), request_id=str(index))
    client.stop_stream()
    for index in range(100):
        answer = answers.get(timeout=20)
        if index == 5:
            assert "request 5: " in answer.message()
            assert "int32" in answer.message()
        else:
            assert (answer.get_response().id, answer.as_numpy("output_0")[0]) == (str(index), 3 * index)


def request_with(raw=(), **fields):
    tensor = {"name": "input_0", "datatype": "INT32", "shape": [4]} | fields
    return service_pb2.ModelInferRequest(model_name="abs", inputs=[tensor], raw_input_contents=raw)


def test_typed_contents_are_answered_raw(stub):
    response = stub.ModelInfer(request_with(contents={"int_contents": X}))
    assert response.raw_output_contents == [np.abs(X).tobytes()]


def test_fp8_travels_as_uint8(server, client):
    with Client(server.address) as ours:
        ours.upload(toys.reverse("f8E4M3FN"), name="fp8")
    bits = X.astype(ml_dtypes.float8_e4m3fn).view(np.uint8)
    assert client.get_model_metadata("fp8").inputs[0].datatype == "UINT8"
    assert client.infer("fp8", inputs(input_0=bits)).as_numpy("output_0").tolist() == bits[::-1].tolist()


def test_push_constants_are_a_parameter(server, client):
    with Client(server.address) as ours:
        ours.upload(toys.scale_placeholder(), name="scale", modules={"scale": toys.SCALE_SHADER})
    x = inputs(x=X.astype(np.float32))
    for key in ("push_constants:scale", "push_constants:0"):
        result = client.infer("scale", x, parameters={key: np.float32(2).tobytes().hex()})
        assert result.as_numpy("y").tolist() == (2 * X).tolist()
    with pytest.raises(InferenceServerException, match="hexadecimal"):
        client.infer("scale", x, parameters={"push_constants:scale": "two"})


@pytest.mark.parametrize("length", [4, 100_000])
def test_tensors_pass_through_a_region(server, client, region, length):
    with Client(server.address) as ours:
        model = ours.upload(toys.absolute((length,)))
    memory = np.memmap(region, np.int32, offset=REGION_OFFSET)
    memory[2 : 2 + length] = -np.arange(length)
    infer(client, model.digest, length, source=8)
    assert np.array_equal(memory[SIZE // 8 :][:length], np.arange(length))


def test_inputs_may_be_mixed_with_raw_ones(client, region):
    np.memmap(region, np.int32, offset=REGION_OFFSET)[:4] = 10
    shared = triton.InferInput("input_0", [4], "INT32").set_shared_memory("region", 16)
    raw = triton.InferInput("input_1", [4], "INT32").set_data_from_numpy(np.int32([1, 2, 3, 4]))
    assert client.infer("pair", [shared, raw]).as_numpy("output_1").tolist() == [9, 8, 7, 6]


def test_health_metadata_and_configuration(client):
    assert client.is_server_live()
    assert client.is_server_ready()
    assert [client.is_model_ready(*model) for model in (["abs"], ["abs", "2"], ["no"])] == [
        True,
        False,
        False,
    ]
    assert {"statistics", "system_shared_memory"} <= set(client.get_server_metadata().extensions)
    metadata = client.get_model_metadata("abs")
    assert metadata.versions == ["1"]
    assert [(each.name, each.datatype, each.shape) for each in metadata.inputs] == [
        ("input_0", "INT32", [-1, 4])
    ]
    config = client.get_model_config("abs", as_json=True)["config"]
    assert config["max_batch_size"] > 1
    assert config["output"] == [{"name": "output_0", "data_type": "TYPE_INT32", "dims": ["4"]}]
    assert "dynamic_batching" in config


def test_statistics_count_requests_rows_and_batches(client):
    client.load_model("counted", config="{}", files={"file:1/model.vgf": toys.absolute((2,))})
    x = triton.InferInput("input_0", [3, 2], "INT32").set_data_from_numpy(np.ones((3, 2), np.int32))
    client.infer("counted", [x])
    (counted,) = client.get_inference_statistics("counted").model_stats
    assert (counted.version, counted.inference_count, counted.inference_stats.queue.count) == ("1", 3, 1)
    assert counted.execution_count == sum(batch.compute_infer.count for batch in counted.batch_stats) > 0
    assert counted in client.get_inference_statistics().model_stats


def test_load_unload_and_index(client):
    def index():
        return [
            (m.version, m.state) for m in client.get_model_repository_index().models if m.name == "loaded"
        ]

    client.load_model("loaded", config="{}", files={"file:3/model.vgf": toys.absolute((3,))})
    assert index() == [("3", "READY")]
    client.unload_model("loaded")
    assert (index(), client.is_model_ready("loaded")) == ([("3", "UNAVAILABLE")], False)
    client.load_model("loaded")
    assert client.is_model_ready("loaded")
    with pytest.raises(InferenceServerException, match="file:1/model"):
        client.load_model("loaded", config="{}", files={"file:../../model.vgf": b""})
    with pytest.raises(InferenceServerException, match="NOT_FOUND"):
        client.load_model("nothing")


def load_program(client, name):
    case = load_case("programs", name)
    client.load_model(name, config="{}", files={"file:1/model.pte": case.program})
    return case


def by_position(arguments):
    """Last first, since only the names say which is which."""
    return inputs(**{f"INPUT__{position}": x for position, x in enumerate(arguments)})[::-1]


@pytest.mark.parametrize("name", ["reordered", "repeated", "channels_last_convolution", "classifier"])
def test_positional_names_have_the_meaning_of_call(client, name):
    case = load_program(client, name)
    call = case.calls[0]
    for rows in (lambda x: x), (lambda x: np.stack([x, x])):
        answer = client.infer(name, by_position(map(rows, call.arguments)))
        names = [output.name for output in answer.get_response().outputs]
        assert names == [f"OUTPUT__{position}" for position in range(len(call.results))]
        assert_results(list(map(answer.as_numpy, names)), list(map(rows, call.results)), case.tolerance)


def test_a_whole_programs_metadata_describes_what_run_takes(client):
    call = load_program(client, "classifier").calls[0]
    metadata = client.get_model_metadata("classifier")
    assert [(x.name, x.datatype, list(x.shape)) for x in (*metadata.inputs, *metadata.outputs)] == [
        ("input_0", "INT64", [-1, 1, 4]),
        ("input_1", "FP32", [-1, 1, 4, 1]),
        ("output_0", "FP32", [-1, 1, 3]),
        ("output_1", "INT64", [-1, 1]),
    ]
    answer = client.infer("classifier", inputs(input_0=call.arguments[0], input_1=call.arguments[1]))
    assert_results([answer.as_numpy("output_0"), answer.as_numpy("output_1")], call.results)


def test_a_request_with_no_sequence_starts_from_the_initial_state(client):
    call = load_program(client, "running_total").calls[0]
    for _ in range(2):
        answer = client.infer("running_total", by_position(call.arguments))
        assert_results([answer.as_numpy("OUTPUT__0")], call.results)


def test_a_vgf_that_has_positional_names_itself_keeps_their_meaning(client):
    builder = VgfBuilder()
    x, y = builder.input("INPUT__1", np.int32, [1]), builder.output("OUTPUT__7", np.int32, [1])
    code = """#version 450
layout(local_size_x = 1) in;
layout(binding = 0) buffer X { int x; };
layout(binding = 1) buffer Y { int y; };
void main() { y = x + 1; }
"""
    builder.shader("kernel", code, inputs=[x], outputs=[y], dispatch=[1])
    client.load_model("own", config="{}", files={"file:1/model.vgf": builder.to_bytes()})
    assert client.infer("own", inputs(INPUT__1=np.int32([4]))).as_numpy("OUTPUT__7").tolist() == [5]
