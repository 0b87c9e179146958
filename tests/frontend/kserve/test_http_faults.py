"""Whatever is wrong with an HTTP request, it gets a 4xx with its reason as JSON, and costs little memory."""

import gzip
import json
import random
import re
import select
import socket
import zlib
from contextlib import contextmanager
from http.client import HTTPResponse
from pathlib import Path

import numpy as np
import pytest

from tests.support.children import in_children
from tests.support.server import PATIENCE, wait_until
from tests.support.stand_in import running_stand_in
from tests.support.stand_in_models import reverse, tiling
from tests.support.triton import fetch, read_answer
from vgfserve.errors import InvalidRequestError
from vgfserve.frontend.http import arrays
from vgfserve.protocol.listener import Address

INFER = "/v2/models/abs/infer"
LENGTH = "Inference-Header-Content-Length"
MIB = 1 << 20


def with_data(data, shape="[4]", datatype="INT32"):
    return (
        f'{{"inputs": [{{"name": "input_0", "datatype": "{datatype}", "shape": {shape}, "data": {data}}}]}}'
    )


def binary(size=16, shape=(4,)):
    tensor = {
        "name": "input_0",
        "datatype": "INT32",
        "shape": shape,
        "parameters": {"binary_data_size": size},
    }
    return json.dumps({"inputs": [tensor]}).encode()


def assert_refused(answer, status, fault):
    assert answer.status == status, answer.body
    assert list(answer.json) == ["error"]
    assert re.search(fault, answer.json["error"]), answer.json


@contextmanager
def memory_cap(server, size):
    """On the front end's peak."""
    (pid,) = server.children("frontend")

    def read(field):
        return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1])

    peak, before = read("VmHWM"), read("VmRSS")
    yield
    assert read("VmHWM") <= max(peak, before + size)
    wait_until(lambda: server.metric("vgf_queued_bytes") == 0)


MALFORMED = [
    (b"", "not valid JSON"),
    (b"\xff\xfe{}", "not valid JSON"),
    ('{"inputs": [', "not valid JSON"),
    (with_data("[1, 2, 3, 4]") + "x", "not valid JSON"),
    ("[]", "must be an object"),
    ("{}", "'inputs' must be an array; it is missing"),
    ('{"inputs": [1]}', "array of objects"),
    ('{"inputs": [], "id": 5}', "'id' must be a string"),
    ('{"inputs": [], "id": "\\ud800"}', "cannot hold"),
    ('{"inputs": [], "parameters": {"\\ud800": 1}}', "cannot hold"),
    ('{"inputs": [], "parameters": {"a": []}}', "parameter 'a' cannot be"),
    ('{"inputs": [], "parameters": {"priority": -1}}', "an integer from 0 up"),
    ('{"inputs": [], "parameters": {"timeout": 1%s}}' % ("0" * 5000), "not valid JSON"),
    ('{"inputs": [{"name": "input_0", "datatype": "INT32", "shape": [4]}]}', "exactly one of"),
    (with_data("[1, 2, 3]"), r"shape \[4\], but its data has 3 values"),
    (with_data("[]"), "0 values"),
    (with_data("[]", "[0, 4]"), "an empty batch"),
    (with_data("[1, 2, 3, 4]", "[-4]"), "array of sizes"),
    (with_data("[1, 2, 3, 4]", "[4.0]"), "array of sizes"),
    (with_data("[1, 2, 3, 4]", f"[{1 << 64}]"), "cannot hold"),
    (with_data("[1, 2, 3, 4]", datatype="int32"), "expected 'input_0' as INT32"),
    (with_data('["1", "2", "3", "4"]'), "array of numbers"),
    (with_data("7"), "array of numbers"),
    (with_data("[1, 2, 3, 4.5]"), "4.5 is not a value of that type"),
    (with_data("[1, 2, 3, null]"), "null is not"),
    (with_data("[1, 2, 3, true]"), "true is not"),
    (with_data("[1, 2, 3, 2147483648]"), "int32 cannot hold"),
    (with_data("[1, 2, 3, ]"), "brackets|not valid JSON"),
    (with_data("[1, 2], [3, 4]"), "brackets"),
    (with_data("[[1, 2, 3, 4]"), "brackets"),
    (with_data("[1[, 2], 3, 4]"), "brackets"),
    (with_data("[" * 101 + "1, 2, 3, 4" + "]" * 101), "more than 100 levels"),
    (with_data("[" * MIB + "1, 2, 3, 4" + "]" * MIB), "nested too deeply"),
    ('{"inputs": [], "other": ' + "[" * 101 + "]" * 101 + "}", "more than 100 levels"),
    ('{"a":' * 50_000 + "1" + "}" * 50_000, "more than 100 levels"),
    ("[" * 500_000, "values, or levels"),
    ("[" * 4 * MIB, "outside its tensors' data"),
    (with_data("[" + "[]," * 2 * MIB + "[]]"), "values"),
    (with_data("[" + "[]," * (2 * MIB - 1) + "[]]", f"[{MIB // 2}, 4]"), "not valid JSON"),
    ('{"data":[' * 500_000, "outside its tensors' data"),
    ('{"data":[1]' * 500_000, "outside its tensors' data"),
]


@pytest.mark.parametrize(("body", "fault"), MALFORMED, ids=range(len(MALFORMED)))
def test_malformed_json(server, body, fault):
    with memory_cap(server, 32 * MIB):
        assert_refused(fetch(server, INFER, body), 400, fault)


def test_a_float_that_its_type_cannot_hold_does_not_become_infinite(server):
    with server.client() as own:
        digest = own.upload(reverse(np.float16)).digest
    answer = fetch(server, f"/v2/models/{digest}/infer", with_data("[1, 2, 3, 70000]", datatype="FP16"))
    assert_refused(answer, 400, "float16 cannot hold")


def test_an_array_is_read_in_pieces_exactly_if_it_is_json(monkeypatch):
    def flattened(value):
        if not isinstance(value, list):
            return [value]
        return [number for item in value or [None] for number in flattened(item)]

    monkeypatch.setattr(arrays, "_PIECE_BYTES", 8)
    generator, sound = random.Random(0), 0
    for _ in range(4000):
        text = list(json.dumps(np.arange(12).reshape(generator.choice([(12,), (3, 4), (2, 3, 2)])).tolist()))
        for _ in range(generator.randrange(3)):
            at = generator.randrange(1, len(text) - 1)
            text[at : at + generator.randrange(2)] = generator.choice(["", "[", "]", ",", " ", "1"])
        try:
            expected = flattened(json.loads("".join(text)))
        except ValueError:
            expected = [None]
        array = arrays.Array(bytearray("".join(text).encode()), 0, len(text))
        found = np.zeros(len(array), np.int32)
        try:
            array.read("x", found.dtype, memoryview(found))
        except InvalidRequestError as error:
            assert None in expected or "too long" in str(error), "".join(text)
        else:
            sound += 1
            assert found.tolist() == expected, "".join(text)
    assert 1000 < sound < 3000


@pytest.mark.parametrize("coding", ["identity", "gzip"])
@pytest.mark.parametrize(
    ("length", "body", "fault"),
    [
        ("-1", binary(), "must be a number"),
        ("1e3", binary(), "must be a number"),
        ("9" * 30, binary(), "must be a number"),
        (1000, binary() + bytes(16), "is 1000, but the body has"),
        (len(binary()) - 1, binary() + bytes(16), f"Is {LENGTH} right"),
        (len(binary()) + 1, binary() + bytes(16), f"Is {LENGTH} right"),
        (None, binary() + bytes(16), f"need {LENGTH}"),
        (len(binary()), binary() + bytes(15), "binary_data_size"),
        (len(binary()), binary() + bytes(17), "binary_data_size"),
        (len(binary(12)), binary(12) + bytes(12), "expected 16 bytes, got 12"),
        (len(binary(-1)), binary(-1), "from 0 up"),
        (0, bytes(15), "expected 16 bytes|no compression"),
    ],
)
def test_wrong_lengths(server, coding, length, body, fault):
    headers = {"Content-Encoding": coding} | ({} if length is None else {LENGTH: str(length)})
    assert_refused(
        fetch(server, INFER, gzip.compress(body) if coding == "gzip" else body, headers), 400, fault
    )


def bomb(start, filler, size=1024 * MIB):
    """gzip of `start` and then `size` bytes. Flushed blocks are alike, so it is quick to make."""
    deflater = zlib.compressobj(wbits=31)
    head = deflater.compress(start) + deflater.flush(zlib.Z_FULL_FLUSH)
    return head + (deflater.compress(filler * MIB) + deflater.flush(zlib.Z_FULL_FLUSH)) * (size // MIB)


HUGE = binary(1 << 40, (1 << 36, 4))


@pytest.mark.parametrize(
    ("path", "start", "headers", "status", "fault"),
    [
        (INFER, b"{", {}, 413, "--max-json-bytes"),
        (INFER, b"{", {LENGTH: str(1 << 29)}, 413, "--max-json-bytes"),
        (INFER, binary(), {LENGTH: str(len(binary()))}, 400, "more bytes than"),
        (INFER, HUGE, {LENGTH: str(len(HUGE))}, 413, "--max-tensor-bytes"),
        ("/v2/repository/index", b"{", {}, 413, "too large"),
        ("/v2/repository/models/abs/load", b"{", {}, 413, "--max-json-bytes"),
    ],
)
def test_a_compression_bomb(server, path, start, headers, status, fault):
    with memory_cap(server, 96 * MIB):
        assert_refused(
            fetch(server, path, bomb(start, b" "), headers | {"Content-Encoding": "gzip"}), status, fault
        )


@pytest.mark.parametrize(
    ("coding", "body", "status", "fault"),
    [
        ("gzip", b"plain", 400, "not valid gzip"),
        ("gzip", gzip.compress(b"{}")[:-4], 400, "cut short"),
        ("deflate", zlib.compress(b"{}") + b"more", 400, "not valid deflate"),
        ("deflate", b"\x78\x01" + b"\0\0\0\xff\xff" * MIB, 400, "inflates to nothing"),
        ("br", b"", 415, "gzip or deflate"),
    ],
    ids=range(5),
)
def test_bad_compression(server, coding, body, status, fault):
    assert_refused(fetch(server, INFER, body, {"Content-Encoding": coding}), status, fault)


@pytest.mark.parametrize(
    ("path", "body", "status", "fault"),
    [
        ("/v2/models/nothing/infer", '{"inputs": []}', 404, "no model 'nothing'"),
        ("/v2/models/abs/versions/new", None, 400, "must be a number"),
        ("/v2/models/a%0D%0ASet-Cookie:%20b", None, 400, "printable"),
        ("/v2/models/%ff", None, 400, "UTF-8"),
        ("/v1/models", None, 404, "no route"),
        (INFER, None, 405, "takes POST"),
        ("/v2/health/live", "", 405, "takes GET"),
        ("/v2/repository/index", "[", 400, "not valid JSON"),
        ("/v2/repository/models/m/load", '{"parameters": {"file:1/model.vgf": "*?"}}', 400, "base64"),
        ("/v2/systemsharedmemory/region/r/register", '{"offset": -1}', 400, "cannot hold"),
    ],
)
def test_wrong_calls(server, path, body, status, fault):
    answer = fetch(server, path, body)
    assert_refused(answer, status, fault)
    assert "Set-Cookie" not in answer.headers


@pytest.mark.parametrize(
    ("rest", "status", "fault"),
    [
        ("Content-Length: many\r\n\r\n", 400, "not valid HTTP"),
        (f"Content-Length: {1 << 40}\r\n\r\n", 413, "--max-json-bytes"),
        ("Transfer-Encoding: chunked\r\n\r\n1\r\n{\r\nzz\r\n", 400, "not valid HTTP|malformed"),
    ],
)
def test_broken_framing(server, rest, status, fault):
    with socket.create_connection(Address.parse(server.http_address), PATIENCE) as connection:
        connection.sendall(f"POST {INFER} HTTP/1.1\r\nHost: h\r\n{rest}".encode())
        (response := HTTPResponse(connection)).begin()
        assert_refused(read_answer(response), status, fault)


def test_a_refusal_in_place_of_leave_to_send_closes_the_connection(server):
    answer = fetch(server, "/v2/nothing", None, {"Expect": "100-continue", "Content-Length": "9"}, "POST")
    assert (answer.status, answer.headers["Connection"]) == (404, "close")


IMPATIENT = """
from vgfserve.frontend.http import body, exchange
body._SLOWEST_SECONDS = exchange._WRITE_SECONDS = 0.3
"""


def test_clients_that_stall_give_back_their_bytes_and_a_large_load_is_told_so(tmp_path):
    def post(connection, head, size):
        start = f"POST /v2/models/large/infer HTTP/1.1\r\nHost: h\r\nContent-Length: {len(head) + size}\r\n"
        connection.sendall(f"{start}{LENGTH}: {len(head)}\r\n\r\n".encode() + head)

    options = "--http-listen", "127.0.0.1:0", "--max-model-bytes", 1000
    with running_stand_in(tmp_path, *options, prelude=in_children("frontend", IMPATIENT)) as server:
        with server.client() as own:
            own.upload(tiling((4,), (4 * MIB,)), "large")
        address = Address.parse(server.http_address)
        with socket.create_connection(address, PATIENCE) as dripping:
            post(dripping, binary(64, (4, 4))[:-1] + b', "parameters": {"binary_data_output": true}}', 64)
            while not select.select([dripping], [], [], 0.1)[0]:
                dripping.sendall(b"\0")
            (response := HTTPResponse(dripping)).begin()
            assert_refused(read_answer(response), 408, "too slowly")
        with socket.create_connection(address, PATIENCE) as deaf:
            post(deaf, binary()[:-1] + b', "parameters": {"binary_data_output": true}}', 16)
            deaf.sendall(bytes(16))
            wait_until(lambda: server.metric("vgf_requests_total", status="OK"))
            wait_until(lambda: server.metric("vgf_queued_bytes") == 0)
        load = {"parameters": {"file:1/model.vgf": "AAAA" * 400}}
        assert_refused(fetch(server, "/v2/repository/models/m/load", load), 413, "--max-model-bytes")
        assert "Traceback" not in server.log()


def test_a_web_page_cannot_post_to_a_server_with_no_tokens(server):
    answer = fetch(server, "/v2/repository/models/abs/unload", "", {"Origin": "https://example.invalid"})
    assert_refused(answer, 403, "web pages")


def test_a_failure_is_counted_and_logged_with_its_caller(server):
    def logged():  # failures in the same second as many others are not
        fetch(server, INFER, "{", {"X-Request-Id": 'line" break=1'})
        return [
            each for each in server.events("request failed") if each.get("x_request_id") == 'line" break=1'
        ]

    before = server.metric("vgf_requests_total", status="INVALID_ARGUMENT")
    event = wait_until(logged)[0]
    assert (event["status"], event["peer"].rpartition(":")[0]) == ("INVALID_ARGUMENT", "127.0.0.1")
    assert server.metric("vgf_requests_total", status="INVALID_ARGUMENT") > before
