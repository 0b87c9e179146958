"""Engines and front ends that end or hang, and who is blamed."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import grpc
import numpy as np
import pytest

from tests.frontend.routes import ROUTES
from tests.support.children import in_children, is_running
from tests.support.served import add
from tests.support.server import PATIENCE, wait_until
from tests.support.stand_in import running_stand_in
from tests.support.stand_in_models import adder
from tests.support.stand_in_programs import counter
from tests.support.streams import RawStream, refused, start_upload
from vgfclient import Client

EXIT_DEVICE_FAULT = 3
QUICK_BEATS = "from vgfserve.supervisor import child; child.BEAT_SECONDS = 0.15"


@contextmanager
def serving(folder, *options, prelude=""):
    with (
        running_stand_in(folder, *options, prelude=prelude) as server,
        server.client(timeout=PATIENCE, reconnect_timeout=PATIENCE) as server.user,
        grpc.insecure_channel(server.address) as server.channel,
    ):
        server.user.upload(adder(1), "good")
        yield server
        assert "Traceback" not in server.log()


@pytest.fixture
def server(tmp_path):
    with serving(tmp_path) as server:
        yield server


def kill(server, package, number=signal.SIGKILL):
    (pid,) = server.children(package)
    os.kill(pid, number)
    wait_until(lambda: not is_running(pid))


def blamed(server):
    return {f"sha256:{path.name}": path.stat().st_size for path in (server.store / "faults").iterdir()}


def test_requests_of_every_protocol_outlive_their_engine(server):
    assert add(server.user, "good") == 1
    with server.faults.during("slow-device"):
        calls = [route(server.channel, "good", [x] * 4) for x, route in enumerate(ROUTES)]
        wait_until(lambda: server.metric("vgf_queue_depth") == len(calls))
        with server.faults.during("no-device"):
            kill(server, "engine")
            wait_until(lambda: server.metric("vgf_device_lost") == 1 and server.health() == "NOT_SERVING")
            assert server.health("liveness") == "SERVING"
            assert server.metric("vgf_queue_depth") == len(calls)
            calls.pop().cancel()
            wait_until(lambda: server.metric("vgf_queue_depth") == len(calls))
    for x, call in enumerate(calls):
        with call:
            assert call.outcome() == [x + 1] * 4
    wait_until(lambda: server.metric("vgf_device_lost") == server.metric("vgf_queued_bytes") == 0)
    assert server.health() == "SERVING"
    assert server.metric("vgf_engine_restarts_total", engine="0") == 1
    assert server.metric("vgf_batch_size_count") == 1 + len(calls), "what the first engine counted stays"
    assert not blamed(server)


def test_state_ends_with_its_engine_and_says_so(server):
    with server.user.sequence(server.user.upload(counter())) as sequence:
        assert server.metric("vgf_sequences") == 1
        kill(server, "engine")
        with refused("UNAVAILABLE", "the engine was killed, and the state went with it"):
            sequence.call([1, 0], method="add")
    assert server.metric("vgf_sequences") == 0
    assert server.metric("vgf_sequences_ended_total", reason="failed") == 1
    with server.user.sequence(sequence.model) as sequence:
        assert sequence.call([1, 0], method="add")[0].tolist() == [1, 0]


def test_an_upload_outlives_its_engine(server):
    with ThreadPoolExecutor(1) as thread:
        with server.faults.during("slow-build"):
            upload = thread.submit(server.user.upload, adder(2), "new")
            wait_until(lambda: server.faults.count("held-builds"))
            kill(server, "engine")
        assert upload.result().version == 1
    assert add(server.user, "new") == 2


def test_an_upload_that_ends_its_engine_is_not_taken_to_another_replica(tmp_path):
    with (
        running_stand_in(tmp_path / "first") as first,
        running_stand_in(tmp_path / "second", "--store", first.store) as second,
        Client([first.address, second.address], timeout=PATIENCE) as client,
    ):
        for replica in first, second:
            replica.faults.set("crash-warming")
        with refused("FAILED_PRECONDITION", "the model cannot be loaded: the engine crashed"):
            client.upload(adder(1), "harmful")
        assert sorted(len(replica.faults.recorded("warmups")) for replica in (first, second)) == [0, 2]
        assert list(blamed(first).values()) == [1]


@pytest.mark.parametrize(("fault", "restarts"), [("crash", 2), ("hang", 1)])
def test_only_the_model_that_is_shown_to_be_the_cause_is_blamed(server, fault, restarts):
    bad = server.user.upload(adder(2), "bad")
    server.faults.set(f"{fault}-{bad.digest}")
    with RawStream(server.channel, "bad") as guilty, RawStream(server.channel, "good") as bystander:
        with server.faults.during("slow-device"):
            guilty.run([0] * 4)
            wait_until(lambda: server.metric("vgf_queue_depth") == 1)
            bystander.run([0] * 4)
            wait_until(lambda: server.metric("vgf_queue_depth") == 2)
        assert ("crashed" if fault == "crash" else "hung") in guilty.error("UNAVAILABLE")
        assert bystander.answer() == [1] * 4
    assert blamed(server) == {bad.digest: 1}
    wait_until(lambda: server.metric("vgf_engine_restarts_total") == restarts)
    wait_until(lambda: not server.metric("vgf_device_lost"))
    assert server.events("engine replaced")[-1]["models"] == 1


def test_a_model_that_runs_again_after_a_fault_is_no_longer_suspected(server):
    """A device that is lost now and then, always under the one model in use."""
    for restarts in range(3):
        server.faults.set("lose-once")
        assert add(server.user, "good") == 1
        wait_until(lambda restarts=restarts: server.metric("vgf_engine_restarts_total") == restarts + 1)
    assert not blamed(server)


def test_a_model_that_crashes_only_in_streams_with_state_is_found_out(server):
    bad = server.user.upload(adder(2), "bad")
    server.faults.set(f"crash-{bad.digest}")
    for expected in {}, {bad.digest: 1}:
        with refused("UNAVAILABLE"):
            list(
                server.user.stream(
                    bad, [{"input_0": np.zeros(4, np.int32)}], feedback={"input_0": "output_0"}
                )
            )
        assert blamed(server) == expected


@pytest.mark.parametrize(
    ("fault", "words"), [("no-device", "no device"), ("other-device", "taken the place")]
)
def test_the_server_exits_if_its_device_cannot_be_opened_again(tmp_path, fault, words):
    with serving(tmp_path, prelude=QUICK_BEATS) as server, RawStream(server.channel, "good") as waiting:
        server.faults.set(fault)
        kill(server, "engine")
        waiting.run([0] * 4)
        with refused("UNAVAILABLE", words):
            waiting.receive()
        assert server.health("liveness") == "NOT_SERVING"
        assert server.process.wait(PATIENCE) == EXIT_DEVICE_FAULT


def test_a_front_end_that_ends_gives_back_all_that_it_held(server):
    with (
        server.faults.during("slow-device"),
        server.user.sequence(server.user.upload(counter())),
        RawStream(server.channel, "good") as stream,
        start_upload(server.channel, 5000, b"half"),
    ):
        stream.run([0] * 4)
        wait_until(lambda: server.metric("vgf_queue_depth") and list((server.store / "incoming").iterdir()))
        kill(server, "frontend")
        for gauge in "vgf_queue_depth", "vgf_queued_bytes", "vgf_streams", "vgf_sequences":
            wait_until(lambda gauge=gauge: server.metric(gauge) == 0, gauge)
        wait_until(lambda: not list((server.store / "incoming").iterdir()))
    assert add(server.user, "good") == 1
    assert server.metric("vgf_engine_restarts_total") == 0


def test_processes_that_hang_are_replaced(tmp_path):
    with serving(tmp_path, prelude=QUICK_BEATS) as server:
        for package in "engine", "frontend":
            os.kill(*server.children(package), signal.SIGSTOP)
        assert add(server.user, "good") == 1
        assert server.events("the engine stopped answering")
        assert server.events("a front end stopped answering")
        assert not blamed(server)


def test_a_front_end_that_hangs_as_it_starts_holds_up_no_change_for_ever(tmp_path):
    once = tmp_path / "hang-once"
    hang = f"""
import os, signal
from vgfserve.frontend.server import GrpcServer
def listen(self, real=GrpcServer.listen):
    if os.path.exists({str(once)!r}):
        os.unlink({str(once)!r})
        os.kill(os.getpid(), signal.SIGSTOP)
    return real(self)
GrpcServer.listen = listen
"""
    prelude = f"{in_children('frontend', hang)}\n{QUICK_BEATS}; child._RESTART_SECONDS = 3"
    with serving(tmp_path, "--front-ends", 2, prelude=prelude) as server:
        once.touch()
        os.kill(server.children("frontend")[0], signal.SIGKILL)
        wait_until(lambda: not once.exists())
        assert server.user.upload(adder(2), "new").version == 1
        wait_until(lambda: server.metric("vgf_front_end_restarts_total") == 1)


def test_nothing_outlives_the_supervisor(tmp_path):
    with serving(tmp_path, "--front-ends", 2) as server:
        tree = server.tree()
        os.kill(tree[-1], signal.SIGSTOP)  # which cannot notice that its link has closed
        server.kill()
        wait_until(lambda: not any(map(is_running, tree)))
        assert len(tree) == 4


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_to_every_process_is_one_drain(server, number):
    tree = server.tree()
    with RawStream(server.channel, "good") as stream:
        with server.faults.during("slow-device"):
            stream.run([0] * 4)
            wait_until(lambda: server.metric("vgf_queue_depth") == 1)
            for pid in tree:
                os.kill(pid, number)
            wait_until(lambda: server.health() == "NOT_SERVING")
        assert stream.answer() == [1] * 4
    assert server.process.wait(PATIENCE) == 0
    assert not any(map(is_running, tree))
    assert "critical" not in server.log()


def test_the_tree_starts_under_a_limit_on_file_size(tmp_path):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))"
    with serving(tmp_path, prelude=limit) as server:
        assert add(server.user, "good") == 1
