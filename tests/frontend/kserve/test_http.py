"""KServe over HTTP, as well-behaved clients use it."""

import asyncio
import base64
import gzip
import hashlib
import json
import socket
import uuid
import zlib
from http.client import HTTPResponse
from pathlib import Path
from urllib.parse import quote

import ml_dtypes
import numpy as np
import pytest
import tritonclient.http as triton
import tritonclient.http.aio as triton_aio

from tests.support.server import PATIENCE, wait_until
from tests.support.stand_in_models import absolute, reverse
from tests.support.triton import Triton, fetch, read_answer, tensors
from vgfserve.frontend.kserve import DTYPES
from vgfserve.protocol.listener import Address

X = np.int32([[-3, 1, -4, 2], [5, -9, 2, 6]])
JSON_LENGTH = "Inference-Header-Content-Length"


@pytest.fixture
def client(server):
    with Triton(server, "http") as client:
        yield client


def request(data, shape=(4,), datatype="INT32", **fields):
    return {"inputs": [{"name": "input_0", "datatype": datatype, "shape": shape, "data": data}], **fields}


def upload(server, file, name=None):
    with server.client() as own:
        return own.upload(file, name).digest


def test_json_in_and_out(server):
    answer = fetch(
        server, "/v2/models/abs/versions/1/infer", request([-1, 2, -3, 4], id="a"), {"X-Request-Id": "r"}
    )
    output = {"name": "output_0", "datatype": "INT32", "shape": [4], "data": [1, 2, 3, 4]}
    assert answer.json == {"model_name": "abs", "model_version": "1", "id": "a", "outputs": [output]}
    assert (answer.status, answer.headers["X-Request-Id"]) == (200, "r")


@pytest.mark.parametrize("indent", [None, 3])
@pytest.mark.parametrize("nesting", [(-1,), (-1, 4), (2, -1, 2, 2), (-1, 1)])
def test_any_nesting_and_spacing_gives_the_same(server, nesting, indent):
    x = np.arange(-40_000, 0, dtype=np.int32)
    text = json.dumps(request(x.reshape(nesting).tolist(), [10_000, 4]), indent=indent).replace("\n", "\r\n")
    answer = fetch(server, "/v2/models/abs/infer", text.encode("utf-8-sig"))
    assert answer.json["outputs"][0]["data"] == (-x).tolist()


@pytest.mark.parametrize("datatype", DTYPES)
def test_each_types_extremes_survive_json(server, datatype):
    dtype = DTYPES[datatype]
    if dtype.kind == "b":
        values = [True, False]
    elif dtype.kind in "iu":
        values = [int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)]
    else:
        limits = ml_dtypes.finfo(dtype)
        values = [float(limits.min), float(limits.smallest_subnormal), 1, float("inf"), float("nan"), -0.0]
    digest = upload(server, reverse(dtype, len(values)))
    answer = fetch(server, f"/v2/models/{digest}/infer", request(values, [len(values)], datatype))
    (output,) = answer.json["outputs"]
    assert output["datatype"] == datatype
    assert np.array(output["data"], dtype).tobytes() == np.array(values[::-1], dtype).tobytes()


@pytest.mark.parametrize("compression", [None, "gzip", "deflate"])
def test_json_and_binary_tensors_mix_with_any_compression(client, compression):
    inputs = tensors(triton, {"input_0": X}, binary_data=False) + tensors(triton, {"input_1": 2 * X})
    outputs = [triton.InferRequestedOutput("output_1"), triton.InferRequestedOutput("output_0", False)]
    options = dict.fromkeys(("request_compression_algorithm", "response_compression_algorithm"), compression)
    result = client.infer("pair", inputs, outputs=outputs, **options)
    assert ["data" in output for output in result.get_response()["outputs"]] == [False, True]
    assert [result.as_numpy(name).tolist() for name in ("output_0", "output_1")] == [
        (3 * X).tolist(),
        (-X).tolist(),
    ]


def test_classes_come_as_json_too(client):
    outputs = [triton.InferRequestedOutput("output_0", binary_data=False, class_count=1)]
    result = client.infer("abs", tensors(triton, {"input_0": X}), outputs=outputs)
    assert result.as_numpy("output_0").tolist() == [["4:2"], ["9:1"]]


def test_the_asyncio_client_with_large_tensors(server):
    x = np.arange(-(1 << 20), 0, dtype=np.int32).reshape(2, -1)
    digest = upload(server, absolute(x.shape[1:]))

    async def scenario():
        async with triton_aio.InferenceServerClient(server.http_address) as client:
            return await asyncio.gather(
                *(
                    client.infer(
                        digest, tensors(triton, {"input_0": i * x}), request_compression_algorithm=coding
                    )
                    for i, coding in enumerate([None, None, "gzip"])
                )
            )

    for i, result in enumerate(asyncio.run(scenario())):
        assert np.array_equal(result.as_numpy("output_0"), -i * x)
    wait_until(lambda: server.metric("vgf_queued_bytes") == 0)


@pytest.mark.parametrize(
    ("accepted", "is_binary", "coding"),
    [
        ("deflate", True, "deflate"),
        ("gzip, deflate", True, None),
        ("br, GZIP;q=0.5", False, "gzip"),
        ("gzip;q=0", False, None),
    ],
)
def test_an_answer_is_compressed_where_that_is_wanted(server, accepted, is_binary, coding):
    body = request([-1] * 4000, [1000, 4], parameters={"binary_data_output": is_binary})
    plain = fetch(server, "/v2/models/abs/infer", body)
    answer = fetch(server, "/v2/models/abs/infer", body, {"Accept-Encoding": accepted})
    assert answer.headers["Content-Encoding"] == coding
    assert {None: bytes, "gzip": gzip.decompress, "deflate": zlib.decompress}[coding](
        answer.body
    ) == plain.body


def test_chunks_of_joined_gzip_files(server):
    text = json.dumps(request([-1, 2, -3, 4])).encode()
    data = gzip.compress(text[:20]) + gzip.compress(text[20:])
    answer = fetch(
        server, "/v2/models/abs/infer", (bytes([byte]) for byte in data), {"Content-Encoding": "GZip"}
    )
    assert answer.json["outputs"][0]["data"] == [1, 2, 3, 4]


@pytest.mark.parametrize("shape", [(2, 4), (-1, 2)])
def test_a_body_of_bare_bytes_is_the_only_input(server, shape):
    answer = fetch(
        server, f"/v2/models/{upload(server, absolute(shape))}/infer", X.tobytes(), {JSON_LENGTH: "0"}
    )
    assert answer.body[int(answer.headers[JSON_LENGTH]) :] == np.abs(X).tobytes()


def test_a_client_that_waits_for_leave_to_send_gets_it(server):
    body = json.dumps(request([-1, 2, -3, 4])).encode()
    head = "POST /v2/models/abs/infer HTTP/1.1\r\nHost: h\r\nExpect: 100-continue\r\n"
    head += f"Content-Length: {len(body)}\r\n\r\n"
    with socket.create_connection(Address.parse(server.http_address), PATIENCE) as connection:
        connection.sendall(head.encode())
        assert connection.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
        connection.sendall(body)
        (response := HTTPResponse(connection)).begin()
        assert read_answer(response).json["outputs"][0]["data"] == [1, 2, 3, 4]


def test_a_client_that_leaves_cancels_its_request(server):
    before = server.metric("vgf_requests_total", status="CANCELLED")
    body = json.dumps(request([1, 2, 3, 4]))
    with server.faults.during("slow-device"):
        with socket.create_connection(Address.parse(server.http_address)) as connection:
            head = f"POST /v2/models/abs/infer HTTP/1.1\r\nHost: h\r\nContent-Length: {len(body)}\r\n\r\n"
            connection.sendall((head + body).encode())
            wait_until(lambda: server.metric("vgf_queue_depth"))
        wait_until(lambda: not server.metric("vgf_queue_depth") and not server.metric("vgf_queued_bytes"))
    assert server.metric("vgf_requests_total", status="CANCELLED") == before + 1


def test_health_metadata_configuration_and_statistics(server, client):
    assert [fetch(server, f"/v2/health/{each}").json for each in ("live", "ready")] == [
        {"live": True},
        {"ready": True},
    ]
    assert [client.is_model_ready(*model) for model in (["abs"], ["abs", "1"], ["abs", "2"])] == [
        True,
        True,
        False,
    ]
    assert {"binary_tensor_data", "sequence"} <= set(client.get_server_metadata()["extensions"])
    assert client.get_model_metadata("abs")["inputs"] == [
        {"name": "input_0", "datatype": "INT32", "shape": [-1, 4]}
    ]
    config = client.get_model_config("abs")
    assert config["output"] == [{"name": "output_0", "data_type": "TYPE_INT32", "dims": [4]}]
    assert (config["max_batch_size"], config["dynamic_batching"]) == (32, {})
    (before,) = client.get_inference_statistics("pair")["model_stats"]
    client.run("pair", {"input_0": X, "input_1": X})
    (after,) = [each for each in client.get_inference_statistics()["model_stats"] if each["name"] == "pair"]
    assert after["inference_count"] - before["inference_count"] == 2
    assert after["inference_stats"]["cache_hit"] == {"count": 0, "ns": 0}


@pytest.mark.parametrize("name", ["team/model", 'a "b" %41 {c}', "modèle", "stats"])
def test_a_model_of_any_name_is_loaded_run_and_unloaded(server, client, name):
    def state():
        return [each["state"] for each in client.get_model_repository_index() if each["name"] == name]

    client.load_model(name, config="{}", files={"file:2/model.vgf": absolute()})
    assert state() == ["READY"]
    result = client.infer(name, tensors(triton, {"input_0": X}))
    assert result.get_response()["model_name"] == name
    assert fetch(server, f"/v2/models/{quote(name, safe='')}/versions/2").json["name"] == name
    assert server.metric("vgf_requests_total", model=name, status="OK") == 1
    client.unload_model(name)
    assert state() == ["UNAVAILABLE"]
    assert name not in [each["name"] for each in fetch(server, "/v2/repository/index", {"ready": True}).json]


@pytest.mark.parametrize("escapes", [{}, {"+": "\\u002B", "/": "\\/"}])
def test_a_large_file_is_decoded_in_pieces_however_it_is_written(server, escapes):
    file = absolute()[:-1] + b', "notes": "' + b"~~~???" * 100_000 + b'"}'
    body = json.dumps({"parameters": {"file:1/model.vgf": base64.encodebytes(file).decode()}}, indent=1)
    assert (
        fetch(server, "/v2/repository/models/large/load", body.translate(str.maketrans(escapes))).status
        == 200
    )
    digest = fetch(server, "/v2/models/large/config").json["parameters"]["digest"]["string_value"]
    assert digest == f"sha256:{hashlib.sha256(file).hexdigest()}"


def test_shared_memory(client):
    path = Path("/dev/shm", f"vgf-test-{uuid.uuid4()}")
    path.write_bytes(X.tobytes() + bytes(X.nbytes))
    try:
        client.register_system_shared_memory("over http", f"/{path.name}", 2 * X.nbytes)
        status = {"name": "over http", "key": f"/{path.name}", "offset": 0, "byte_size": 2 * X.nbytes}
        assert (
            client.get_system_shared_memory_status()
            == client.get_system_shared_memory_status("over http")
            == [status]
        )
        x = triton.InferInput("input_0", X.shape, "INT32").set_shared_memory("over http", X.nbytes)
        (y := triton.InferRequestedOutput("output_0")).set_shared_memory("over http", X.nbytes, X.nbytes)
        (output,) = client.infer("abs", [x], outputs=[y]).get_response()["outputs"]
        assert output == {"name": "output_0", "datatype": "INT32", "shape": [2, 4]}
        assert path.read_bytes()[X.nbytes :] == np.abs(X).tobytes()
    finally:
        client.unregister_system_shared_memory()
        client.unregister_cuda_shared_memory()
        path.unlink()
    assert client.get_system_shared_memory_status() == []
