"""Connections that stall, and connections that grow old."""

from contextlib import contextmanager

import grpc
import numpy as np
import pytest

from tests.support.link import Link
from tests.support.server import PATIENCE, wait_until
from tests.support.stand_in import running_stand_in
from tests.support.stand_in_models import (
    adder,
    tiling,
)
from tests.support.streams import RawStream
from vgfclient import Client

ROWS = 2 << 20  # 32 MiB, more than the kernel's socket buffers hold
# With a window this large it is TCP that holds the answer back, not HTTP/2.
WIDE_WINDOW = [
    ("grpc.max_receive_message_length", -1),
    ("grpc.http2.lookahead_bytes", 64 << 20),
    ("grpc.http2.bdp_probe", 0),
]


@pytest.fixture(scope="module")
def large_answers():
    return tiling((1, 4), (ROWS, 1))


@contextmanager
def stalled_answer(server, model):
    with (
        server.client() as client,
        Link(server.address) as link,
        grpc.insecure_channel(link.address, WIDE_WINDOW) as channel,
        RawStream(channel, client.upload(model, "large").digest) as stream,
    ):
        link.stall_at_large_message()
        stream.run([[1, 2, 3, 4]])
        assert link.stalled.wait(PATIENCE)
        # Each look takes a turn of the server's loop, in which it writes what the socket still takes.
        assert all(server.health() == "SERVING" for _ in range(50))
        yield link, channel, stream


def test_a_cancelled_call_gives_back_what_it_holds_while_its_connection_is_stalled(tmp_path, large_answers):
    with (
        running_stand_in(tmp_path) as server,
        stalled_answer(server, large_answers) as (link, channel, stream),
    ):
        assert server.metric("vgf_queued_bytes") >= 16 * ROWS
        stream.call.cancel()
        wait_until(lambda: server.metric("vgf_streams") == server.metric("vgf_queued_bytes") == 0)
        link.resume()
        with RawStream(channel, "large"):
            assert link.connections == 1, "the server let go only when the connection timed out"


def test_a_stalled_connection_does_not_outlast_the_drain(tmp_path, large_answers):
    with running_stand_in(tmp_path, "--drain-seconds", 0) as server, stalled_answer(server, large_answers):
        server.process.terminate()
        assert server.process.wait(15) == 0  # gRPC alone would wait 20 s for the connection


def test_an_old_connection_is_replaced_and_its_streams_go_on(tmp_path):
    ones = {"input_0": np.ones(4, np.int32)}
    with (
        running_stand_in(tmp_path, "--max-connection-seconds", 1) as server,
        Link(server.address) as link,
        Client(link.address, reconnect_timeout=0) as client,
    ):
        client.upload(adder(1), "add")

        def steps():
            yield ones
            wait_until(lambda: next(client.stream("add", [ones])) and link.connections >= 3)
            yield {}

        answers = client.stream("add", steps(), feedback={"input_0": "output_0"})
        assert [answer["output_0"].tolist() for answer in answers] == [[2] * 4, [3] * 4]
