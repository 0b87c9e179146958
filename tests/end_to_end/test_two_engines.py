"""Two engines on one real device, behind two front ends."""

import os
import signal

import numpy as np
import pytest

from tests.support.programs import assert_results, load_case
from tests.support.served import adder, in_threads
from tests.support.server import PATIENCE, running_server, wait_until


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with running_server(tmp_path_factory.mktemp("two"), "--device", "auto,auto", "--front-ends", 2) as server:
        yield server
        assert "Traceback" not in server.log()


def test_a_busy_model_spreads_and_no_request_fails_with_an_engine(server):
    def burst(number):
        inputs = [{"input_0": np.full(4096, 1000 * number + x, np.int32)} for x in range(100)]
        with server.client(timeout=PATIENCE) as client:
            for index, answer in enumerate(client.stream("busy", inputs)):
                assert (answer["output_0"] == inputs[index]["input_0"] + 7).all()
                if victims and (number, index) == (0, 20):
                    os.kill(victims.pop(), signal.SIGKILL)

    def have_both_run():
        in_threads(3, burst)
        return all(server.metric("vgf_engine_busy_seconds_total", engine=index) for index in "01")

    victims = []
    with server.client() as client:
        client.upload(adder(7, (4096,)), "busy")
    wait_until(have_both_run)
    victims += server.children("engine")[:1]
    in_threads(3, burst)
    wait_until(
        lambda: server.metric("vgf_engine_restarts_total") == 1 and server.metric("vgf_engine_up") == 2
    )
    assert server.metric("vgf_device_info") == 1


def test_sequences_at_different_positions_share_batches(server):
    case = load_case("programs", "prefill_and_decode")

    def decode(number):
        """Each goes on for another number of steps, so they never keep in step for long."""
        sizes = []
        with server.client(timeout=PATIENCE) as client:
            for _ in range(3):
                with client.sequence("decoder") as sequence:
                    for call in case.calls[: len(case.calls) - number % 3]:
                        results = sequence.call(*call.arguments, method=call.method)
                        assert_results(results, call.results)
                        sizes.append(results.timings.batch_size)
        return max(sizes)

    with server.client() as client:
        client.upload(case.program, "decoder")
    wait_until(lambda: max(in_threads(12, decode)) > 1)
