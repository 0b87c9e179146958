"""The server under faults: of the device, the disk, a compiler, and its own process."""

import os
import random
import resource
import signal
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
import tritonclient.grpc as triton
from tritonclient.utils import InferenceServerException

from tests.fuzz.mutations import damage_bytes
from tests.support import pte
from tests.support.faults import Faults, glslang_that_kills_its_parent
from tests.support.models import convolution_vgf
from tests.support.served import add, adder, shader
from tests.support.server import PATIENCE, Server, running_server, wait_until
from tests.support.streams import RawStream, refused, start_upload
from vgfclient import VgfError

EXIT_DEVICE_FAULT = 3


def incoming(server):
    return list((server.store / "incoming").iterdir())


def test_a_device_that_keeps_being_lost_with_no_model_to_blame_ends_the_server(tmp_path):
    faults = Faults(tmp_path)
    with running_server(tmp_path, prelude=faults.prelude) as server, server.client() as client:
        client.upload(adder(1), "good")
        for _ in range(5):
            faults.set("lose-once")
            assert add(client, "good") == 1
        faults.set("lose-once")
        with server.client(reconnect_timeout=0) as impatient, refused("UNAVAILABLE"):
            add(impatient, "good")
        assert server.process.wait(PATIENCE) == EXIT_DEVICE_FAULT
    assert not list((server.store / "faults").iterdir())


@pytest.mark.parametrize(
    ("body", "head", "dispatch", "words"),
    [
        # lavapipe cuts loops short, so it is the number of workgroups that makes this endless.
        ("for (int n = 0; n < 60000; n++) atomicAdd(y[i], x[i]);", "", (65535, 16), "--max-run-seconds"),
        # lavapipe does not check indices into shared memory. On the zeros of a trial run this one is sound.
        ("row[x[i] << 28] = 1; barrier(); y[i] = row[i];", "shared int row[4];", (1,), "crashed"),
    ],
    ids=["endless", "crashing"],
)
def test_a_harmful_shader_is_quarantined_and_fails_no_other(tmp_path, cpu_only, body, head, dispatch, words):
    harmful = shader(body, head, dispatch)
    with (
        running_server(tmp_path, "--max-run-seconds", 1) as server,
        server.client(reconnect_timeout=0) as client,
        ThreadPoolExecutor(1) as thread,
    ):
        client.upload(adder(1), "good")
        bad = client.upload(harmful, "bad")
        running = thread.submit(client.run, bad, {"input_0": [1] * 4})
        while not running.done():
            assert add(client, "good") == 1
        if not running.exception():
            pytest.skip("this driver checks the index")
        with refused("UNAVAILABLE", words):
            running.result()
        assert [f"sha256:{path.name}" for path in (server.store / "faults").iterdir()] == [bad.digest]
        for attempt in (lambda: add(client, "bad"), lambda: client.upload(harmful)):
            with refused("FAILED_PRECONDITION", "quarantined"):
                attempt()
        client.delete_model("bad")
        client.upload(harmful)


def test_a_build_that_crashes_or_stalls_fails_only_its_client(tmp_path):
    environment = glslang_that_kills_its_parent(tmp_path / "bin")
    with running_server(tmp_path / "crash", environment=environment) as server, server.client() as client:
        with refused("INVALID_ARGUMENT", "crashed the compiler"):
            client.upload(shader("y[i] = x[i];"))
        assert not client.list_models()
        assert add(client, client.upload(adder(1))) == 1

    (tmp_path / "bin" / "stall").touch()
    with (
        running_server(tmp_path / "stall", "--max-compile-seconds", 0.3, environment=environment) as server,
        server.client() as client,
        refused("RESOURCE_EXHAUSTED", "compile time"),
    ):
        client.upload(shader("y[i] = x[i];"))


def test_a_shader_that_stalls_a_cpu_driver_at_its_first_run_fails_only_its_client(tmp_path, cpu_only):
    # lavapipe makes this pipeline at once, and then spends minutes on the array's machine code.
    stalling = shader(
        "int a[1 << 20]; for (int n = 0; n < 1000; n++) a[n * (x[i] + 977)] = n; y[i] = a[x[i]];"
    )
    with running_server(tmp_path, "--max-compile-seconds", 3) as server, server.client() as client:
        with refused("RESOURCE_EXHAUSTED", "compile time"):
            client.upload(stalling)
        assert add(client, client.upload(adder(1))) == 1


def test_an_include_reads_no_file_of_the_servers(live_client, tmp_path):
    secret = tmp_path / "secret.h"
    secret.write_text("#define SECRET 4711\n")
    head = f'#extension GL_GOOGLE_include_directive : require\n#include "{secret}"'
    with refused("INVALID_ARGUMENT", "include"):
        live_client.upload(shader("y[i] = SECRET;", head))


def test_the_store_survives_a_full_disk_kill_9_and_damage(tmp_path):
    large = adder(3, (1 << 14,))
    with (
        running_server(tmp_path) as server,
        server.client() as client,
        grpc.insecure_channel(server.address) as channel,
    ):
        with start_upload(channel, len(large), large[:1000]):
            wait_until(lambda: incoming(server))
        wait_until(lambda: not incoming(server), "the broken-off upload to be removed")

        limits = resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (len(large) // 2, limits[1]))
        with refused("RESOURCE_EXHAUSTED", "disk is full"):
            client.upload(large, name="large")
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, limits)
        wait_until(lambda: not incoming(server))
        assert not client.list_models()

        damaged = client.upload(large, name="large")
        with start_upload(channel, 5000, b"half", name="half"):
            wait_until(lambda: incoming(server))
            client.upload(adder(2), name="acknowledged")
            server.kill()

    blob = server.store / "blobs" / damaged.digest.removeprefix("sha256:")
    blob.write_bytes(large[:-100] + b"\x55" + large[-99:])
    with running_server(tmp_path) as server, server.client() as client:
        assert not incoming(server)
        assert add(client, "acknowledged") == 2
        with refused("DATA_LOSS", "does not match its digest"):
            add(client, "large", shape=(1 << 14,))
        assert [model.name for model in client.list_models()] == ["acknowledged"]
        assert [model.name for model in client.list_broken_models()] == ["large"]
        client.upload(large)
        assert add(client, "large", shape=(1 << 14,)) == 3


def test_a_file_that_is_damaged_while_open_is_never_compiled(live, live_client):
    data = adder(4, (-1,))
    model = live_client.upload(data)
    assert add(live_client, model, shape=(2,)) == 4
    (live.store / "blobs" / model.digest.removeprefix("sha256:")).write_bytes(b"")
    with refused("DATA_LOSS"):
        add(live_client, model, shape=(3,))
    live_client.upload(data)
    assert add(live_client, model, shape=(3,)) == 4


def test_damaged_uploads_leave_the_server_serving(live, live_client, cpu_only):
    generator, outcomes = random.Random(0), Counter()
    originals = [
        adder(5),
        convolution_vgf(),
        shader("y[i] = x[i];"),
        pte.quantized_program(adder(5), [4], [4]),
    ]
    before = {model.digest for model in live_client.list_models()}
    for _ in range(int(os.environ.get("VGF_TEST_DAMAGED_UPLOADS", "80"))):
        try:
            model = live_client.upload(damage_bytes(generator.choice(originals), generator))
        except VgfError as error:
            assert error.code.name in ("INVALID_ARGUMENT", "FAILED_PRECONDITION", "RESOURCE_EXHAUSTED"), error
            outcomes[error.code.name] += 1
        else:
            outcomes["accepted"] += 1
            if model.digest not in before:
                live_client.delete_model(model)
    print(outcomes)
    assert outcomes["INVALID_ARGUMENT"] and outcomes["accepted"]
    assert {model.digest for model in live_client.list_models()} <= before
    assert add(live_client, "plus1") == 1


def test_health_answers_while_an_upload_is_under_way(live, live_channel):
    with start_upload(live_channel, 1 << 30, bytes(1 << 21)):
        wait_until(lambda: incoming(live))
        assert live.health() == "SERVING"
    wait_until(lambda: not incoming(live))


def test_a_cpu_device_is_never_taken_unnoticed(live, cpu_only, tmp_path):
    assert "No GPU was found" in live.log()
    server = Server(tmp_path, ["--device", "gpu"])
    try:
        assert server.process.wait(PATIENCE) == 1
    finally:
        server.kill()
    assert "vgf-serve doctor" in server.log().splitlines()[-1]


def test_sigterm_answers_what_was_taken_and_exits_cleanly(tmp_path):
    faults = Faults(tmp_path)
    with (
        running_server(tmp_path, prelude=faults.prelude) as server,
        server.client() as client,
        grpc.insecure_channel(server.address) as channel,
        RawStream(channel, client.upload(adder(1)).digest) as busy,
        RawStream(channel, busy.model.digest) as idle,
    ):
        with faults.during("slow-device"):
            for x in range(5):
                busy.run([x] * 4)
            wait_until(lambda: server.metric("vgf_queue_depth") == 4)
            server.process.send_signal(signal.SIGTERM)
            with refused("UNAVAILABLE", "shutting down"):
                idle.receive()
            assert server.health() == "NOT_SERVING"
        assert [busy.answer() for _ in range(5)] == [[x + 1] * 4 for x in range(5)]
        with refused("UNAVAILABLE"):
            busy.receive()
        assert server.process.wait(PATIENCE) == 0


@pytest.mark.parametrize("protocol", ["ours", "kserve"])
def test_sigterm_lets_an_upload_finish_and_takes_no_other(tmp_path, protocol):
    faults = Faults(tmp_path)
    with (
        running_server(tmp_path, prelude=faults.prelude) as server,
        server.client(reconnect_timeout=0) as client,
        triton.InferenceServerClient(server.address) as other,
        ThreadPoolExecutor(1) as thread,
    ):

        def upload(name):
            if protocol == "ours":
                return client.upload(adder(1), name)
            return other.load_model(name, config="{}", files={"file:1/model.vgf": adder(1)})

        with faults.during("slow-build"):
            accepted = thread.submit(upload, "accepted")
            wait_until(lambda: faults.count("held-builds"))
            server.process.send_signal(signal.SIGTERM)
            wait_until(lambda: server.health() == "NOT_SERVING")
            with pytest.raises((VgfError, InferenceServerException), match="shutting down"):
                upload("late")
        accepted.result()
        assert server.process.wait(PATIENCE) == 0
    assert [path.name for path in (server.store / "names").iterdir()] == ["accepted"]
