"""Both services are admitted by the one ledger, and every way out gives every byte back."""

from contextlib import ExitStack

import grpc
import numpy as np
import pytest
from tritonclient.grpc import service_pb2_grpc

from tests.frontend.routes import ROUTES, ModelInfer, RunWorkload, infer_request
from tests.support.server import PATIENCE, wait_until
from tests.support.stand_in import running_stand_in
from tests.support.stand_in_models import adder, tiling
from tests.support.streams import RawStream, refused
from vgfclient._generated import workload_service_pb2 as pb

X = np.arange(10_000)
SHARE = 2 * 4 * len(X) + 1024  # the input, the output and the overhead
LIMIT = 3 * SHARE - 1

every_route = pytest.mark.parametrize("route", ROUTES)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with running_stand_in(tmp_path_factory.mktemp("admission"), "--max-queued-bytes", LIMIT) as server:
        with server.client() as client:
            client.upload(adder(1, X.shape), name="static")
            client.upload(adder(1, (-1,), most_elements=len(X)), name="dynamic")
            client.upload(tiling((-1,), [100]), name="growing")
        yield server
        assert "Traceback" not in server.log()


@pytest.fixture
def channel(server):
    with grpc.insecure_channel(server.address) as channel:
        yield channel
    holds(server, 0)


def holds(server, size):
    wait_until(lambda: server.metric("vgf_queued_bytes") == size, f"{size} bytes to be held")


def first_chunk():
    tensor = pb.Tensor(name="input_0", data_type=pb.DATA_TYPE_INT32, shape=X.shape)
    return pb.RunWorkloadRequest(inputs=[tensor], data=bytes(10), more=True)


@every_route
@pytest.mark.parametrize("model", ["static", "dynamic"])
def test_a_request_holds_its_input_and_output_until_it_is_answered(server, channel, route, model):
    with ExitStack() as calls:
        with server.faults.during("slow-device"):
            call = calls.enter_context(route(channel, model, X))
            holds(server, SHARE)
        assert call.outcome() == (X + 1).tolist()
        holds(server, 0)


@every_route
def test_what_both_services_hold_leaves_no_room_for_either(server, channel, route):
    with (
        server.faults.during("slow-device"),
        RunWorkload(channel, "static", X),
        ModelInfer(channel, "static", X),
    ):
        holds(server, 2 * SHARE)
        with route(channel, "static", X) as call:
            assert f"needs {SHARE} bytes and {2 * SHARE} are queued" in call.outcome()
            holds(server, 2 * SHARE)


@every_route
@pytest.mark.parametrize(
    ("model", "x", "message", "submits"),
    [
        ("static", X[1:], "expected int32[10000]", 0),
        ("growing", X, "--max-queued-bytes", 0),  # admitted, until its output's size is known
        ("dynamic", np.arange(len(X) + 1), "cannot be built", 1),
    ],
    ids=["checked", "sized", "run"],
)
def test_a_failure_gives_everything_back_while_its_call_is_open(
    server, channel, route, model, x, message, submits
):
    before = server.faults.count("submits")
    with route(channel, model, x) as call:
        assert message in call.outcome()
        holds(server, 0)
    assert server.faults.count("submits") == before + submits


@every_route
def test_a_cancelled_request_is_withdrawn_and_counted(server, channel, route):
    before = server.metric("vgf_requests_total", status="CANCELLED")
    with server.faults.during("slow-device"):
        with route(channel, "static", X):
            wait_until(lambda: server.metric("vgf_queue_depth") == 1)
        holds(server, 0)
        assert server.metric("vgf_queue_depth") == 0
    assert server.metric("vgf_requests_total", status="CANCELLED") == before + 1


@every_route
def test_a_request_cancelled_while_its_outputs_are_sized_never_runs(server, channel, route):
    x, before = np.arange(100 + ROUTES.index(route)), server.faults.count("submits")  # a new shape
    with server.faults.during("slow-build"):
        with route(channel, "dynamic", x):
            holds(server, 4 * len(x) + 1024)
        holds(server, 0)
    with route(channel, "dynamic", x) as call:
        assert call.outcome() == (x + 1).tolist()
    assert server.faults.count("submits") == before + 1


@pytest.mark.parametrize("cut", ["cancelled", "ended", "garbled"])
def test_a_chunked_request_is_admitted_whole_and_may_be_cut_off(server, channel, cut):
    with RawStream(channel, "static") as stream:
        stream.send(first_chunk())
        holds(server, SHARE)
        if cut == "cancelled":
            stream.call.cancel()
        else:
            stream.end() if cut == "ended" else stream.send(b"\xff\xff\xff")
            stream.error("INVALID_ARGUMENT")
        holds(server, 0)


def test_an_unread_refusal_is_counted(server):
    """It repeats the request's id, which may be of any length."""
    request = infer_request("static", [0])
    request.id = "x" * (1 << 20)
    with grpc.insecure_channel(server.address, [("grpc.http2.bdp_probe", 0)]) as channel:
        call = service_pb2_grpc.GRPCInferenceServiceStub(channel).ModelStreamInfer(iter([request] * 8))
        wait_until(lambda: server.metric("vgf_queued_bytes") > 8 << 20)
        call.cancel()
    holds(server, 0)


def test_a_drain_answers_what_was_queued_and_waits_for_nothing_else(tmp_path):
    """A byte that was not given back would keep the server for as long as the drain may last."""
    with (
        running_stand_in(tmp_path, "--drain-seconds", 10 * PATIENCE) as server,
        server.client() as client,
        grpc.insecure_channel(server.address) as channel,
        ExitStack() as stack,
    ):
        client.upload(adder(1, X.shape), name="static")
        with server.faults.during("slow-device"):
            calls = [stack.enter_context(route(channel, "static", X)) for route in ROUTES]
            half = stack.enter_context(RawStream(channel, "static"))
            half.send(first_chunk())
            holds(server, (len(calls) + 1) * SHARE)
            server.process.terminate()
            with refused("UNAVAILABLE", "shutting down"):
                half.receive()
            assert ModelInfer(channel, "static", X).outcome() == "the server is shutting down"
            holds(server, len(calls) * SHARE)
        assert [call.outcome() for call in calls] == [(X + 1).tolist()] * len(calls)
        assert server.process.wait(PATIENCE) == 0
