import grpc

from tests.support.server import wait_until
from tests.support.stand_in import running_stand_in
from tests.support.stand_in_models import adder
from tests.support.streams import RawStream, refused
from tests.support.triton import fetch


def test_each_failure_is_logged_or_counted_as_left_out(tmp_path):
    with running_stand_in(tmp_path, "--front-ends", 2) as server, server.client() as client:
        client.upload(adder(1), "plus1")
        with grpc.insecure_channel(server.address) as channel, RawStream(channel, "plus1") as stream:
            for _ in range(300):
                stream.run([0])
            for _ in range(300):
                stream.error("INVALID_ARGUMENT")

        def left_out():
            return sum(event["left_out"] for event in server.events("more requests failed than are logged"))

        wait_until(lambda: len(server.events("request failed")) + left_out() == 300)
        assert left_out() > 0


def test_refused_tokens_are_counted_apart_from_requests(tmp_path):
    options = "--http-listen", "127.0.0.1:0", "--run-token", "run", "--manage-token", "manage"
    with running_stand_in(tmp_path, *options) as server:
        with server.client(token="run") as client, refused("PERMISSION_DENIED"):
            client.delete_model("a")
        with server.client(token="wrong") as client, refused("UNAUTHENTICATED"):
            client.list_models()
        assert fetch(server, "/v2/models/a/infer", {}).status == 401
        assert server.metric("vgf_refused_calls_total", status="UNAUTHENTICATED") == 2
        assert server.metric("vgf_refused_calls_total", status="PERMISSION_DENIED") == 1
        assert server.metric("vgf_requests_total") == 0
