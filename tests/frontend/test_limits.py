"""Each limit refuses by name, before the memory is taken."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import grpc
import numpy as np
import pytest

from tests.support.served import add, in_threads
from tests.support.server import wait_until
from tests.support.stand_in import running_stand_in
from tests.support.stand_in_models import (
    adder,
    tiling,
)
from tests.support.streams import RawStream, refused, start_upload
from vgfclient import VgfError
from vgfclient._generated import workload_service_pb2 as pb

LIMITS = {
    "max-model-bytes": 500_000,
    "max-store-bytes": 300_000,
    "max-tensor-bytes": 200_000,
    "max-queued-bytes": 450_000,
    "max-model-device-bytes": 50_000_000,
    "max-operators": 5,
    "max-streams": 12,
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("limits")
    environment = {
        "VGF_SERVE_" + name.upper().replace("-", "_"): str(value) for name, value in LIMITS.items()
    }
    with running_stand_in(folder, environment=environment) as server:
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


def test_the_server_reports_its_limits(client):
    assert LIMITS.items() <= client.server_info().limits.items()


@pytest.mark.parametrize(("size", "limit"), [(2**40, "--max-model-bytes"), (400_000, "--max-store-bytes")])
def test_an_upload_is_refused_by_its_announced_size(channel, size, limit):
    with start_upload(channel, size) as upload, refused("RESOURCE_EXHAUSTED", limit):
        next(upload.call)


def test_a_small_file_that_declares_a_terabyte(client):
    with refused("RESOURCE_EXHAUSTED", "--max-tensor-bytes"):
        client.upload(tiling((1, 1, 1), [1 << 13, 1 << 13, 1 << 12]))


def test_tensor_size_is_checked_before_the_data_comes(channel):
    with RawStream(channel, "plus1") as stream:
        huge = pb.Tensor(name="input_0", data_type=pb.DATA_TYPE_INT32, shape=[1 << 38])
        stream.send(pb.RunWorkloadRequest(inputs=[huge], more=True))
        assert "--max-tensor-bytes" in stream.error("RESOURCE_EXHAUSTED")


@pytest.mark.parametrize("length", [4, -1])
def test_outputs_count_as_tensors(client, length):
    with refused("RESOURCE_EXHAUSTED", "output_0.*--max-tensor-bytes"):
        add(client, client.upload(tiling((length,), [20_000])))


def test_open_streams(server, channel):
    with ExitStack() as streams:
        for _ in range(LIMITS["max-streams"]):
            streams.enter_context(RawStream(channel, "plus1"))
        with refused("RESOURCE_EXHAUSTED", "--max-streams"):
            RawStream(channel, "plus1")
        assert server.health() == "SERVING"


def test_whatever_is_queued_has_room_for_its_dynamic_outputs(server, channel):
    """Ten inputs would fit in the queue, but only five with their outputs."""
    before = server.metric("vgf_requests_total", status="RESOURCE_EXHAUSTED")
    with RawStream(channel, "plus1") as stream:
        with server.faults.during("slow-device"):
            for _ in range(10):
                stream.run(np.arange(10_000))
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
