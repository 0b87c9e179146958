"""A live server that starts with provisional programs."""

import signal

from tests.support import slow_kernels
from tests.support.faults import Faults
from tests.support.served import add, adder
from tests.support.server import PATIENCE, running_server, wait_until


def test_requests_are_answered_before_during_and_after_the_swap(tmp_path):
    faults = Faults(tmp_path)
    with running_server(tmp_path, prelude=slow_kernels.prelude(faults.folder)) as server:
        with server.client() as client:

            def answers_and_has_swapped():
                assert add(client, model, 4) == 7
                return not server.metric("vgf_pending_upgrades")

            with faults.during("slow-full-build"):
                model = client.upload(adder(3))
                assert not answers_and_has_swapped()
            wait_until(answers_and_has_swapped)
            assert add(client, model, 4) == 7
            faults.set("slow-full-build")
            client.upload(adder(4))
            wait_until(lambda: faults.count("full-builds") == 2)
        server.process.send_signal(signal.SIGTERM)
        assert server.process.wait(PATIENCE) == 0
        assert "fastest kernels" not in server.log()
