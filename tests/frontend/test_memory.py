"""A request's bytes are freed as it ends, and not at some later garbage collection.

The collector counts objects, not their sizes, so a cycle could keep gigabytes that the ledger has let go.
"""

import os
import signal

import grpc
import numpy as np
import pytest

from tests.frontend.routes import ANY_SIZE, ROUTES
from tests.support.children import in_children
from tests.support.server import wait_until
from tests.support.stand_in import running_stand_in
from tests.support.stand_in_models import adder
from tests.support.streams import RawCall, RawStream, refused
from vgfclient._generated import workload_service_pb2 as pb

X = np.zeros(1 << 18, np.int32)
REQUESTS = 20
SLACK = REQUESTS * X.nbytes // 4

# Resident memory also counts what is free, so the front end prints what malloc has in use.
PRELUDE = in_children(
    "frontend",
    """
import gc, signal
from tests.support.heap import heap_bytes
gc.disable()
signal.signal(signal.SIGUSR1, lambda *_: print('{"message": "heap", "bytes": %d}' % heap_bytes(), flush=True))
""",
)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with running_stand_in(tmp_path_factory.mktemp("memory"), prelude=PRELUDE) as server:
        with server.client() as client:
            client.upload(adder(1, (-1,)), name="answers")
            client.upload(adder(1), name="refuses")
            client.upload(adder(1, (-1,), most_elements=1), name="fails")
        yield server


def heap_bytes(server):
    seen = len(server.events("heap"))
    os.kill(*server.children("frontend"), signal.SIGUSR1)
    return wait_until(lambda: server.events("heap")[seen:])[0]["bytes"]


@pytest.fixture
def channel(server):
    """Fails the test if the server's heap has grown."""
    before = heap_bytes(server)
    with grpc.insecure_channel(server.address, ANY_SIZE) as channel:
        yield channel
    wait_until(lambda: server.metric("vgf_queued_bytes") == server.metric("vgf_streams") == 0)
    assert heap_bytes(server) - before < SLACK


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(("model", "kind"), [("answers", list), ("refuses", str), ("fails", str)])
def test_an_answered_request(channel, route, model, kind):
    for _ in range(REQUESTS):
        with route(channel, model, X) as call:
            assert isinstance(call.outcome(), kind)


@pytest.mark.parametrize("route", ROUTES)
def test_a_cancelled_request(server, channel, route):
    with server.faults.during("slow-device"):
        for _ in range(REQUESTS):
            before = server.faults.count("submits")
            with route(channel, "answers", X):
                wait_until(lambda before=before: server.faults.count("submits") > before)
        wait_until(lambda: server.metric("vgf_queue_depth") == 0)


def test_a_refused_inline_model(channel):
    files = pb.ModelFiles(model=pb.File(size_bytes=X.nbytes - 1, attached=True))
    for _ in range(REQUESTS):
        with RawCall(channel, "RunWorkload") as stream, refused("INVALID_ARGUMENT", "more bytes"):
            stream.send(pb.RunWorkloadRequest(open=pb.Open(inline_model=files), data=X.tobytes()))
            next(stream.call)


def test_refusals_that_wait_for_their_turn_keep_little_of_what_they_quote(server, channel):
    def refusals():
        return server.metric("vgf_requests_total", status="INVALID_ARGUMENT")

    before, expected = heap_bytes(server), refusals() + REQUESTS
    with server.faults.during("slow-device"), RawStream(channel, "answers") as stream:
        stream.run([0])
        for _ in range(REQUESTS):
            stream.send(
                pb.RunWorkloadRequest(inputs=[{"name": "x" * X.nbytes, "data_type": pb.DATA_TYPE_INT32}])
            )
        wait_until(lambda: refusals() == expected)
        assert heap_bytes(server) - before < SLACK
