"""The probes, through a server's whole life."""

import os
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from http.client import HTTPConnection

import pytest

from tests.support.children import in_children
from tests.support.served import add
from tests.support.server import PATIENCE, Server, wait_until
from tests.support.stand_in import NO_DRIVER, StandInFaults, running_stand_in
from tests.support.stand_in_models import adder

LIVE, READY = (200, "live\n"), (200, "ready\n")


def ask(server, path, method="GET"):
    with closing(HTTPConnection(server.metrics_address, timeout=PATIENCE)) as connection:
        connection.request(method, path)
        answer = connection.getresponse()
        return answer.status, answer.read().decode()


def wait_for(server, path, status, reason):
    def is_given():
        with suppress(ConnectionRefusedError):
            return ask(server, path) == (status, f"{reason}\n")

    wait_until(is_given, reason)


def held_while(path):
    """Code that waits while the file exists, and leaves a note that it does."""
    return f"""
import os, time
while os.path.exists({str(path)!r}):
    open({f"{path}-noted"!r}, "w").close()
    time.sleep(0.01)
"""


def test_a_sound_server_passes_both(stand_in):
    assert (ask(stand_in, "/live"), ask(stand_in, "/ready/?verbose")) == (LIVE, READY)
    assert ask(stand_in, "/ready", "POST")[0] == 405


def test_head_has_a_length_and_no_body(stand_in):
    host, port = stand_in.metrics_address.split(":")
    with socket.create_connection((host, int(port))) as connection, connection.makefile("rb") as answer:
        connection.sendall(b"HEAD /ready HTTP/1.0\r\n\r\n")
        head, body = answer.read().split(b"\r\n\r\n")
    assert (head.split()[1], b"Content-Length: 6" in head, body) == (b"200", True, b"")


@pytest.mark.parametrize("path", ["/", "/metrics", "/metrics/?unused=1"])
def test_the_metrics_have_two_paths(stand_in, path):
    assert "vgf_ready 1" in ask(stand_in, path)[1]


@pytest.mark.parametrize("path", ["/metric", "/healthz", "/ready/x", "/favicon.ico", "/v2/health/ready"])
def test_other_paths_are_not_found(stand_in, path):
    assert ask(stand_in, path)[0] == ask(stand_in, path, "HEAD")[0] == 404


def test_readiness_says_what_is_missing_from_start_to_end(tmp_path):
    faults = StandInFaults(tmp_path)
    (models := tmp_path / "models").mkdir()
    (models / "plus1.vgf").write_bytes(adder(1))
    stand_in = f"from tests.support.stand_in_engine import serve; serve({str(faults.folder)!r})"
    engine, front_end, build, device = (
        faults.folder / name for name in ("engine", "front-end", "slow-build", "slow-device")
    )
    for hold in engine, front_end, build, device:
        hold.touch()
    prelude = in_children("engine", held_while(engine) + stand_in)
    prelude += in_children("frontend", held_while(front_end))
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    server = Server(tmp_path, ["--models", models, "--metrics-listen", address], prelude, NO_DRIVER)
    server.metrics_address = address

    def is_live_but_not_ready(reason):
        wait_for(server, "/ready", 503, reason)
        return ask(server, "/live") == LIVE and "vgf_ready 0" in server.metrics_text()

    with ThreadPoolExecutor() as threads:
        try:
            assert is_live_but_not_ready("no engine is running")
            assert server.metric("vgf_engine_up") == 0
            engine.unlink()
            assert is_live_but_not_ready("the models are loading")
            build.unlink()
            assert is_live_but_not_ready("no front end is listening")
            front_end.unlink()
            server.wait_until_listening()
            assert ask(server, "/ready") == READY

            front_end.touch()
            os.kill(*server.children("frontend"), signal.SIGKILL)
            assert is_live_but_not_ready("no front end is listening")
            front_end.unlink()
            wait_until(lambda: server.events("front end replaced"))
            assert ask(server, "/ready") == READY

            with server.client() as client:
                answer = threads.submit(add, client, "plus1")
                wait_until(lambda: faults.is_set("held-waits") and server.metric("vgf_queue_depth"))
                server.process.terminate()
                assert is_live_but_not_ready("the server is shutting down")
                device.unlink()
                assert answer.result() == 1
        finally:
            server.kill()


def test_only_a_stuck_supervisor_or_a_lost_device_fails_liveness(tmp_path):
    stuck = tmp_path / "stuck"
    prelude = f"""
from vgfserve.supervisor import engine_keeper, metrics_port, server
metrics_port._PROBE_SECONDS = metrics_port._SCRAPE_SECONDS = 0.5
engine_keeper.BEAT_SECONDS = 0
server._FAULT_NOTICE_SECONDS = 600
server.reap_orphans = lambda _: exec({held_while(stuck)!r})
"""
    with running_stand_in(tmp_path, "--poll-seconds", 0.02, prelude=prelude) as server:
        stuck.touch()
        wait_until((tmp_path / "stuck-noted").exists)
        with ThreadPoolExecutor() as threads:
            answers = threads.map(lambda path: ask(server, path), ["/live", "/ready", "/metrics"])
            assert set(answers) == {(503, "the supervisor does not answer\n")}
        stuck.unlink()

        (engine,) = server.children("engine")
        os.kill(engine, signal.SIGSTOP)  # so that a scrape waits for it
        wait_until(lambda: ask(server, "/metrics")[0] == 503, "a scrape that is held up")
        wait_for(server, "/live", 200, "live")

        (server.faults.folder / "no-device").touch()
        os.kill(engine, signal.SIGKILL)
        wait_for(server, "/live", 503, "the device cannot be opened again: there is no device")
        assert "Traceback" not in server.log()


def test_a_server_whose_only_model_is_broken_is_live_but_not_ready(tmp_path):
    (models := tmp_path / "models").mkdir()
    (models / "broken.vgf").write_bytes(b"not a model")
    with running_stand_in(tmp_path, "--models", models, "--poll-seconds", 0.02) as server:
        wait_for(server, "/ready", 503, "models cannot be served; `vgf-serve models` and the log say why")
        assert (ask(server, "/live"), server.metric("vgf_ready")) == (LIVE, 0)
        (models / "sound.vgf").write_bytes(adder(1))
        wait_for(server, "/ready", 200, "ready")

        assert server.metric("vgf_model_source_problem") == 0
        models.rename(tmp_path / "gone")
        wait_until(lambda: server.metric("vgf_model_source_problem") == 1)
        assert ask(server, "/ready") == READY
