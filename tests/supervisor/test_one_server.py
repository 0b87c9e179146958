"""From outside, several front ends and engines are one server."""

import os
import signal
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import grpc
import numpy as np
import pytest
from tritonclient.grpc import service_pb2, service_pb2_grpc

from tests.frontend.routes import ModelInfer
from tests.support.children import one_to_each_front_end
from tests.support.served import add, answer_or_code
from tests.support.server import PATIENCE, wait_until
from tests.support.stand_in import running_stand_in
from tests.support.stand_in_models import adder
from tests.support.stand_in_programs import counter
from tests.support.streams import RawStream, refused

X = np.arange(10_000)
SHARE = 2 * 4 * len(X) + 1024
LIMITS = "--max-queued-bytes", 3 * SHARE // 2, "--max-streams", 6, "--max-sequences", 3


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    tree = "--front-ends", 2, "--device", "0,1", "--shared-memory"
    # It never looks at the store by itself, so what a front end knows, it was told.
    with running_stand_in(tmp_path_factory.mktemp("one"), *tree, *LIMITS, "--poll-seconds", 1000) as server:
        with server.client() as client:
            client.upload(adder(1, X.shape), "large")
        yield server
        assert "Traceback" not in server.log()


@pytest.fixture
def channels(server):
    def connect():
        channel = grpc.insecure_channel(server.address, [("grpc.use_local_subchannel_pool", 1)])
        service_pb2_grpc.GRPCInferenceServiceStub(channel).ServerLive(service_pb2.ServerLiveRequest())
        return channel

    with one_to_each_front_end(server, connect) as found:
        yield list(found.values())
    wait_until(lambda: server.metric("vgf_streams") == server.metric("vgf_queued_bytes") == 0)


@pytest.fixture
def clients(server):
    def connect():
        (client := server.client(timeout=PATIENCE)).server_info()
        return client

    with one_to_each_front_end(server, connect) as found:
        yield found
    wait_until(lambda: server.metric("vgf_streams") == 0)


def test_an_acknowledged_change_shows_on_every_connection(clients):
    one, other = clients.values()
    for value in range(1, 20):
        model = one.upload(adder(value), "changing")
        assert add(other, "changing") == value
        other.delete_model(model)
        assert answer_or_code(one, "changing") == "NOT_FOUND"
        one.upload(adder(-1), "changing")
        assert add(other, "changing") == -1
        other.delete_model("changing")
        one, other = other, one


def test_a_change_is_not_acknowledged_before_every_front_end_has_it(server, clients):
    (_, one), (stopped, other) = clients.items()
    one.upload(adder(1), "slow")
    assert add(other, "slow") == 1
    stored = len(server.events("model stored"))
    with ThreadPoolExecutor(1) as thread:
        os.kill(stopped, signal.SIGSTOP)
        try:
            upload = thread.submit(one.upload, adder(2), "slow")
            wait_until(lambda: len(server.events("model stored")) > stored)
            assert add(one, "slow") == 2
            assert server.metric("vgf_ready") == 1, "a scrape does not wait for it"
            assert not upload.done()
        finally:
            os.kill(stopped, signal.SIGCONT)
        assert upload.result().version == 2
    assert add(other, "slow") == 2


def test_queued_bytes_have_one_limit(server, channels):
    with server.faults.during("slow-device"), ModelInfer(channels[0], "large", X):
        wait_until(lambda: server.metric("vgf_queued_bytes") == SHARE)
        assert f"{SHARE} are queued" in ModelInfer(channels[1], "large", X).outcome()


def test_streams_have_one_limit(server, channels):
    with ExitStack() as streams:
        for channel in 3 * channels:
            streams.enter_context(RawStream(channel, "large"))
        assert server.metric("vgf_streams") == 6
        for channel in channels:
            with refused("RESOURCE_EXHAUSTED", "--max-streams"):
                RawStream(channel, "large")


def test_sequences_have_one_limit_on_all_engines(server, clients):
    one, other = clients.values()
    models = [one.upload(counter(start)) for start in (1, 2)]  # one on each engine
    with one.sequence(models[0]), other.sequence(models[1]), one.sequence(models[1]):
        assert server.metric("vgf_sequences") == 3
        for model in models:
            with refused("RESOURCE_EXHAUSTED", "--max-sequences"):
                other.sequence(model)


def test_metrics_and_statistics_count_every_front_end(server, channels):
    with server.client() as client:
        client.upload(adder(1), "counted")
    for channel in 3 * channels:
        assert ModelInfer(channel, "counted", [0] * 4).outcome() == [1] * 4
    for channel in channels:
        ask = service_pb2_grpc.GRPCInferenceServiceStub(channel).ModelStatistics
        (statistics,) = ask(service_pb2.ModelStatisticsRequest(name="counted")).model_stats
        assert (statistics.inference_count, statistics.execution_count) == (6, 6)
    assert server.metric("vgf_requests_total", model="counted") == 6
    assert server.metric("vgf_front_ends") == server.metric("vgf_engine_up") == 2
    assert server.metric("vgf_process_resident_memory_bytes") > 0.8 * server.resident_bytes()
    assert len(server.events("listening")) == 1


def test_a_region_is_known_to_every_front_end_and_to_one_that_starts_later(server, channels):
    def infer(stub):
        request = service_pb2.ModelInferRequest(model_name="large")
        parameters = request.inputs.add(name="input_0", datatype="INT32", shape=X.shape).parameters
        parameters["shared_memory_region"].string_param = "shared"
        parameters["shared_memory_byte_size"].int64_param = 4 * len(X)
        response = stub.ModelInfer(request, wait_for_ready=True, timeout=PATIENCE)
        return np.frombuffer(response.raw_output_contents[0], np.int32)

    one, other = map(service_pb2_grpc.GRPCInferenceServiceStub, channels)
    path = Path("/dev/shm", f"vgf-test-{uuid.uuid4()}")
    path.write_bytes(np.int32(X).tobytes())
    region = service_pb2.SystemSharedMemoryRegisterRequest(name="shared", key=path.name, byte_size=4 * len(X))
    try:
        one.SystemSharedMemoryRegister(region)
    finally:
        path.unlink()
    assert (infer(other) == X + 1).all()

    for pid in server.children("frontend"):
        os.kill(pid, signal.SIGKILL)
    wait_until(lambda: server.metric("vgf_front_end_restarts_total") == 2)
    assert (infer(one) == X + 1).all()

    other.SystemSharedMemoryUnregister(service_pb2.SystemSharedMemoryUnregisterRequest(), wait_for_ready=True)
    with refused("NOT_FOUND", "no shared-memory region"):
        infer(one)
