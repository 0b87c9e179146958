import asyncio
import itertools
import queue

import grpc
import ml_dtypes
import numpy as np
import pytest
import tritonclient.grpc as triton
import tritonclient.grpc.aio as triton_aio
from tritonclient.grpc import service_pb2, service_pb2_grpc
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from tests.support.server import wait_until
from tests.support.stand_in_models import (
    absolute,
    reverse,
    scale_placeholder,
)
from tests.support.stand_in_programs import counter
from tests.support.streams import refused
from vgfclient import Client

X = np.int32([-3, 1, -4, 2])


def inputs(**arrays):
    return [
        triton.InferInput(name, array.shape, np_to_triton_dtype(array.dtype)).set_data_from_numpy(array)
        for name, array in arrays.items()
    ]


@pytest.fixture
def stub(server):
    with grpc.insecure_channel(server.address) as channel:
        yield service_pb2_grpc.GRPCInferenceServiceStub(channel)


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


def test_a_stream_can_ask_for_errors_as_a_status(stub):
    request = service_pb2.ModelInferRequest(model_name="nothing")
    with pytest.raises(grpc.RpcError) as caught:
        list(stub.ModelStreamInfer(iter([request]), metadata=[("triton_grpc_error", "true")]))
    assert caught.value.code() is grpc.StatusCode.NOT_FOUND


def test_unread_responses_are_bounded_and_given_back(server):
    with Client(server.address) as ours:
        digest = ours.upload(absolute((1 << 16,))).digest
    request = request_with([bytes(1 << 18)], shape=[1 << 16])
    request.model_name = digest
    with grpc.insecure_channel(server.address, [("grpc.http2.bdp_probe", 0)]) as channel:
        call = service_pb2_grpc.GRPCInferenceServiceStub(channel).ModelStreamInfer(itertools.repeat(request))
        wait_until(
            lambda: server.metric("vgf_queued_bytes") >= 30 << 18 and not server.metric("vgf_queue_depth")
        )
        assert server.metric("vgf_queued_bytes") < 70 << 18
        call.cancel()
    wait_until(lambda: server.metric("vgf_queued_bytes") == server.metric("vgf_streams") == 0)


def test_an_unread_single_response_is_counted_and_its_client_may_leave(server):
    with Client(server.address) as ours:
        digest = ours.upload(absolute((1 << 21,))).digest
    request = request_with([bytes(1 << 23)], shape=[1 << 21])
    request.model_name = digest
    before = server.metric("vgf_requests_total", status="OK")
    with grpc.insecure_channel(server.address, [("grpc.http2.bdp_probe", 0)]) as channel:
        # As a stream, since gRPC reads the response to a single call at once.
        start = channel.stream_stream("/inference.GRPCInferenceService/ModelInfer")
        calls = [start(iter([request.SerializeToString()])) for _ in range(4)]
        wait_until(lambda: server.metric("vgf_requests_total", status="OK") == before + 4)
        wait_until(lambda: server.metric("vgf_queued_bytes") >= 4 << 23)
        for call in calls:
            call.cancel()
    wait_until(lambda: server.metric("vgf_queued_bytes") == 0)
    assert "Traceback" not in server.log()


def request_with(raw=(), **fields):
    tensor = {"name": "input_0", "datatype": "INT32", "shape": [4]} | fields
    return service_pb2.ModelInferRequest(model_name="abs", inputs=[tensor], raw_input_contents=raw)


def test_typed_contents_are_answered_raw(stub):
    response = stub.ModelInfer(request_with(contents={"int_contents": X}))
    assert response.raw_output_contents == [np.abs(X).tobytes()]


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (request_with([bytes(15)]), "16"),
        (request_with([bytes(16)] * 2), "got 2 raw_input_contents"),
        (request_with([b""], shape=[0, 4]), "input_0"),
        (request_with([b""], shape=[1, 0]), "input_0"),
        (request_with([bytes(16)], shape=[-1, 4]), "input_0"),
        (request_with([bytes(16)], datatype="BYTES"), "expected 'input_0' as INT32"),
        (request_with([bytes(16)], contents={"int_contents": X}), "beside raw_input_contents"),
        (request_with(contents={"fp32_contents": X}), "contents.int_contents"),
        (request_with(), "input_0"),
    ],
)
def test_a_malformed_request_is_an_invalid_argument(stub, bad, message):
    with pytest.raises(grpc.RpcError) as caught:
        stub.ModelInfer(bad)
    assert caught.value.code() is grpc.StatusCode.INVALID_ARGUMENT
    assert message in caught.value.details()


def test_a_typed_value_must_fit_its_type(server, stub):
    request = request_with(contents={"int_contents": [300] * 4}, datatype="INT8")
    with Client(server.address) as ours:
        request.model_name = ours.upload(reverse(np.int8)).digest
    with refused("INVALID_ARGUMENT", "cannot hold"):
        stub.ModelInfer(request)


def test_fp8_travels_as_uint8(server, client):
    with Client(server.address) as ours:
        ours.upload(reverse(ml_dtypes.float8_e4m3fn), name="fp8")
    bits = X.astype(ml_dtypes.float8_e4m3fn).view(np.uint8)
    assert client.get_model_metadata("fp8").inputs[0].datatype == "UINT8"
    assert client.infer("fp8", inputs(input_0=bits)).as_numpy("output_0").tolist() == bits[::-1].tolist()


def test_push_constants_are_a_parameter(server, client):
    with Client(server.address) as ours:
        ours.upload(scale_placeholder(), name="scale", modules={"scale": b"code"})
    x = inputs(x=X.astype(np.float32))
    for key in ("push_constants:scale", "push_constants:0"):
        result = client.infer("scale", x, parameters={key: np.float32(2).tobytes().hex()})
        assert result.as_numpy("y").tolist() == (2 * X).tolist()
    with pytest.raises(InferenceServerException, match="hexadecimal"):
        client.infer("scale", x, parameters={"push_constants:scale": "two"})


def test_outputs_are_selected_and_classified_by_position(client):
    both = inputs(INPUT__1=np.stack([X, -X]), INPUT__0=np.zeros((2, 4), np.int32))
    result = client.infer("pair", both, outputs=[triton.InferRequestedOutput("OUTPUT__1", class_count=1)])
    assert [output.name for output in result.get_response().outputs] == ["OUTPUT__1"]
    assert result.as_numpy("OUTPUT__1").tolist() == [[b"4:2"], [b"2:3"]]


@pytest.mark.parametrize(
    ("arrays", "output", "fault"),
    [
        ({"INPUT__0": X}, "OUTPUT__0", "input 'INPUT__1' is missing"),
        ({"INPUT__0": X, "INPUT__2": X}, "OUTPUT__0", "no input 'INPUT__2'; expected 'INPUT__0'"),
        ({"INPUT__0": X, "INPUT__1": X[:3]}, "OUTPUT__0", r"input 'INPUT__1' is int32\[3\]"),
        ({"INPUT__0": X, "input_1": X}, "OUTPUT__0", "no input 'input_1'"),
        ({"INPUT__0": X, "INPUT__1": X}, "output_0", "no output 'output_0'; expected 'OUTPUT__0'"),
        ({"input_0": X, "input_1": X}, "OUTPUT__0", "no output 'OUTPUT__0'"),
    ],
)
def test_positional_names_are_checked_and_do_not_mix_with_the_models_own(client, arrays, output, fault):
    with pytest.raises(InferenceServerException, match=f"INVALID_ARGUMENT.*{fault}"):
        client.infer("pair", inputs(**arrays), outputs=[triton.InferRequestedOutput(output)])


def test_positional_names_need_a_forward(client):
    client.load_model("counter", config="{}", files={"file:1/model.pte": counter()})
    with pytest.raises(InferenceServerException, match="no method 'forward'; it has 'add'"):
        client.infer("counter", inputs(INPUT__0=np.int64([1, 2])))
    client.unload_model("counter")


def test_an_input_too_large_to_copy_on_the_event_loop(server, client):
    x = -np.arange(2 << 20, dtype=np.int32)
    with Client(server.address) as ours:
        model = ours.upload(absolute(x.shape))
    assert np.array_equal(client.infer(model.digest, inputs(input_0=x)).as_numpy("output_0"), -x)
