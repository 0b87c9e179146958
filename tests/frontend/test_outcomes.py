import grpc

from tests.support.server import wait_until
from tests.support.stand_in import running_stand_in
from tests.support.stand_in_models import adder
from tests.support.streams import RawStream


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
