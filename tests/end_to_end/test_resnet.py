"""A real model is bit-exact through each of the ways in which Triton's own clients can ask."""

import asyncio
import queue

import numpy as np
import pytest
import tritonclient.grpc as triton_grpc
import tritonclient.grpc.aio as triton_grpc_aio
import tritonclient.http as triton_http
import tritonclient.http.aio as triton_http_aio

from tests.support.server import PATIENCE, running_server
from tests.support.triton import Triton, tensors


@pytest.fixture(scope="module")
def case(shared):
    return shared / "cases" / "models" / "resnet18_int8"


@pytest.fixture(scope="module")
def server(tmp_path_factory, case):
    # Larger batch sizes would take longer to build than these tests last.
    options = "--http-listen", "127.0.0.1:0", "--front-ends", 2, "--max-batch-size", 1
    with running_server(tmp_path_factory.mktemp("resnet"), *options) as server:
        with server.client() as client:
            server.model = client.upload(case / "model.vgf").digest
        yield server


def test_over_grpc_by_every_route(server, case):
    request = server.model, tensors(triton_grpc, {"input_0": np.load(case / "input_0.npy")})

    async def with_asyncio():
        async with triton_grpc_aio.InferenceServerClient(server.address) as other:
            return await other.infer(*request)

    answers = queue.SimpleQueue()
    with triton_grpc.InferenceServerClient(server.address) as client:
        client.async_infer(*request, callback=lambda result, error: answers.put(error or result))
        client.start_stream(lambda result, error: answers.put(error or result))
        client.async_stream_infer(*request)
        results = [client.infer(*request), asyncio.run(with_asyncio())]
        for result in (*results, answers.get(timeout=PATIENCE), answers.get(timeout=PATIENCE)):
            np.testing.assert_array_equal(
                result.as_numpy("output_0"), np.load(case / "expected_0.npy"), strict=True
            )


def test_over_http_as_json_and_as_bytes(server, case):
    x, expected = (np.concatenate([np.load(case / name)] * 2) for name in ("input_0.npy", "expected_0.npy"))

    async def with_asyncio():
        async with triton_http_aio.InferenceServerClient(server.http_address) as client:
            return await client.infer(server.model, tensors(triton_http, {"input_0": x}))

    np.testing.assert_array_equal(asyncio.run(with_asyncio()).as_numpy("output_0"), expected, strict=True)
    with Triton(server, "http") as client:
        for is_binary in (True, False):
            inputs = tensors(triton_http, {"input_0": x[:1]}, binary_data=is_binary)
            outputs = [triton_http.InferRequestedOutput("output_0", is_binary)]
            result = client.infer(server.model, inputs, outputs=outputs)
            np.testing.assert_array_equal(result.as_numpy("output_0"), expected[:1], strict=True)
