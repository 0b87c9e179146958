"""Names, versions, replicas, the model folder and the cache, on live servers."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import grpc
import numpy as np
import pytest
import tritonclient.grpc as triton

from tests.support.served import add, adder, answer_or_code, in_threads, shader, tiling
from tests.support.server import running_server, wait_until
from tests.support.streams import RawStream, refused
from vgfserve.vgf import read_vgf, write_vgf


def test_50_version_swaps_under_16_clients_fail_no_request(live, live_client):
    files = [adder(100 + i) for i in range(3)]
    live_client.upload(files[0], name="swapped")
    finished = threading.Event()

    def work(number):
        seen = set()
        while not finished.wait(0.03):
            seen.add(add(live_client, "swapped", number) - number)
        return seen

    with ThreadPoolExecutor(16) as threads:
        workers = [threads.submit(work, number) for number in range(16)]
        try:
            for swap in range(1, 51):
                assert live_client.upload(files[swap % 3], name="swapped").version == swap + 1
                assert add(live_client, "swapped") == 100 + swap % 3
                live_client.delete_model(f"swapped:{swap}")
        finally:
            finished.set()
    assert set().union(*(worker.result() for worker in workers)) == {100, 101, 102}


def test_a_new_version_takes_traffic_only_when_it_is_warm(live, live_client):
    live_client.upload(adder(110), name="warming")
    held = live.faults.count("held-builds")
    with ThreadPoolExecutor(1) as thread:
        with live.faults.during("slow-build"):
            upload = thread.submit(live_client.upload, adder(111), name="warming")
            wait_until(lambda: live.faults.count("held-builds") > held)
            assert add(live_client, "warming") == 110
            assert live.health() == "SERVING"
        assert upload.result().version == 2
    assert [add(live_client, model) for model in ("warming", "warming:1")] == [111, 110]


def test_a_busy_version_hands_over_only_when_its_batch_size_is_ready(live, live_client):
    def batch_size():
        return live_client.run("handover", {"input_0": np.zeros((2, 4), np.int32)}).timings.batch_size

    live_client.upload(adder(116), name="handover")
    wait_until(lambda: batch_size() == 2)
    with ThreadPoolExecutor(1) as thread:
        with live.faults.during("slow-batch-build"):
            compilations = live.metric("vgf_compile_seconds_count")
            upload = thread.submit(live_client.upload, adder(117), name="handover")
            wait_until(lambda: batch_size() and live.metric("vgf_compile_seconds_count") > compilations)
            assert {add(live_client, "handover") for _ in range(20)} == {116}
        upload.result()
    assert (add(live_client, "handover"), batch_size()) == (117, 2)


def test_requests_on_a_deleted_model_finish_and_its_memory_is_freed(live, live_client, live_channel):
    size = 1 << 18
    model = live_client.upload(adder(112, (size,)))
    with RawStream(live_channel, model.digest) as stream:
        with live.faults.during("slow-device"):
            stream.run(np.zeros(size))
            wait_until(lambda: live.metric("vgf_queued_bytes") > size)
            used = live.metric("vgf_device_memory_used_bytes")
            live_client.delete_model(model)
        assert set(stream.answer()) == {112}
        stream.run(np.zeros(size))
        stream.error("NOT_FOUND")
    wait_until(lambda: live.metric("vgf_device_memory_used_bytes") < used - 4 * size)


def test_a_model_that_cannot_be_built_is_not_kept(live, live_client):
    before = {model.digest for model in live_client.list_models()}
    with live.faults.during("no-memory"), refused("RESOURCE_EXHAUSTED", "memory"):
        live_client.upload(adder(113), name="plus1")
    assert {model.digest for model in live_client.list_models()} == before
    assert add(live_client, "plus1") == 1


def test_out_of_device_memory_evicts_and_retries(live, live_client):
    idle = live_client.upload(adder(114))
    evictions = live.metric("vgf_cache_evictions_total")
    with live.faults.during("slow-batch-build"):  # so that no background build takes the fault
        live.faults.set("no-memory-once")
        assert add(live_client, live_client.upload(adder(115))) == 115
    assert live.metric("vgf_cache_evictions_total") == evictions + 1
    assert add(live_client, idle) == 114


def test_a_replica_follows_the_store_with_a_cache_smaller_than_its_models(live, live_client, tmp_path):
    options = ("--store", live.store, "--poll-seconds", 0.05, "--cache-bytes", 1)
    with running_server(tmp_path, *options) as replica, replica.client() as client:
        models = [live_client.upload(adder(120 + i), name=f"shared{i}") for i in range(4)]

        def work(number):
            for step in range(6):
                which = (number + step) % 4
                assert add(client, models[which].name, number) == number + 120 + which

        in_threads(6, work)
        assert replica.metric("vgf_cache_evictions_total") >= 3
        wait_until(lambda: replica.metric("vgf_cache_models") == 1)

        live_client.upload(adder(129), name="shared0")
        wait_until(lambda: add(client, "shared0") == 129)
        live_client.delete_model("shared0")
        wait_until(lambda: answer_or_code(client, "shared0") == "NOT_FOUND")


def test_concurrent_requests_for_a_cold_model_compile_it_once(live, live_client):
    model = live_client.upload(adder(130, (-1,)))
    misses = live.metric("vgf_cache_misses_total")
    with ThreadPoolExecutor(1) as thread:
        with live.faults.during("slow-build"):
            answers = thread.submit(in_threads, 8, lambda number: add(live_client, model, number))
            wait_until(lambda: live.metric("vgf_queue_depth") == 8)
        assert answers.result() == list(range(130, 138))
    assert live.metric("vgf_cache_misses_total") == misses + 1


def test_the_model_folder_is_watched_and_a_broken_file_stops_nothing(live, live_client):
    def write(path, data):
        path = live.folder / path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)

    def becomes(model, expected):
        wait_until(lambda: answer_or_code(live_client, model) == expected, f"{model} to give {expected}")

    def broken():
        return {model.name: model.reason for model in live_client.list_broken_models()}

    write("bad.vgf", b"not a model at all")
    write("flat.VGF", adder(140))
    write("triton/2/model.vgf", adder(142))
    write("triton/10/model.vgf", adder(143))
    write("triton/03/model.vgf", adder(141))
    write("triton/config.pbtxt", b"")
    write("unversioned/Model.vgf", adder(141))
    becomes("flat", 140)
    becomes("unversioned:1", 141)
    becomes("triton", 143)
    becomes("triton:2", 142)
    becomes("triton:3", "NOT_FOUND")
    wait_until(lambda: list(broken()) == ["bad"])
    assert "bad.vgf" in broken()["bad"]

    write("flat.VGF", adder(141))
    becomes("flat", 141)
    write("flat.VGF", adder(142)[:100])
    wait_until(lambda: "flat" in broken())
    assert add(live_client, "flat") == 141, "the last good file goes on serving"

    for change in (
        lambda: live_client.upload(adder(1), name="flat"),
        lambda: live_client.delete_model("flat"),
    ):
        with refused("FAILED_PRECONDITION", "--models"):
            change()

    for path in ("triton/10/model.vgf", "flat.VGF", "bad.vgf"):
        (live.folder / path).unlink()
    becomes("triton", 142)
    becomes("flat", "NOT_FOUND")
    wait_until(lambda: not broken())


def test_a_misplaced_file_is_logged_once_and_a_link_to_nothing_is_broken(live, live_client, tmp_path):
    misplaced = [live.folder / "stray" / path for path in ("0/model.vgf", "1/stray.vgf", "v2/model.pte")]
    hidden = [live.folder / "stray" / path for path in (".copying/model.vgf", "2/.model.vgf")]
    for path in misplaced + hidden:
        path.parent.mkdir(parents=True)
        path.write_bytes(adder(146))
    link, target = live.folder / "linked.vgf", tmp_path / "target.vgf"
    link.symlink_to(target)
    (broken,) = wait_until(live_client.list_broken_models)
    assert broken.name == "linked"
    assert "No such file" in broken.reason

    target.write_bytes(adder(146))
    wait_until(lambda: answer_or_code(live_client, "linked") == 146)
    skipped = [event["file"] for event in live.events("skipping a file in the model folder")]
    assert [skipped.count(str(path)) for path in misplaced] == [1, 1, 1]
    assert not set(map(str, hidden)) & set(skipped)
    link.unlink()
    wait_until(lambda: answer_or_code(live_client, "linked") == "NOT_FOUND")


def test_kserve_lists_broken_files_whatever_their_names_and_runs_what_it_lists(live, live_client):
    path = live.folder / os.fsdecode(b"caf\xe9.vgf")
    path.write_bytes(b"")
    wait_until(live_client.list_broken_models)
    digest = live_client.upload(adder(145)).digest
    with triton.InferenceServerClient(live.address) as client:
        index = {model.name: model for model in client.get_model_repository_index().models}
        assert (index["caf?"].state, index["caf?"].version) == ("UNAVAILABLE", "1")
        assert client.is_model_ready(digest, index[digest].version)
    path.unlink()
    wait_until(lambda: not live_client.list_broken_models())


def test_a_stateful_stream_keeps_its_version(live, live_client):
    live_client.upload(adder(150), name="pinned")
    with (
        grpc.insecure_channel(live.address) as channel,
        RawStream(channel, "pinned") as following,
        RawStream(channel, "pinned", feedback={"input_0": "output_0"}) as stateful,
    ):
        live_client.upload(adder(151), name="pinned")
        for stream, expected in ((following, 151), (stateful, 150)):
            stream.run([0] * 4)
            assert stream.answer() == [expected] * 4


def test_a_dynamic_shader_that_no_device_can_dispatch_is_refused(live_client):
    with refused("FAILED_PRECONDITION", "workgroups"):
        live_client.upload(shader("y[i] = x[i];", dispatch=(1 << 16, 1 << 16, 1 << 30), length=-1))


def test_a_dynamic_model_must_build_at_one_of_the_shapes_in_use_that_it_takes(tmp_path):
    with running_server(tmp_path, "--max-model-device-bytes", "1MB") as server, server.client() as client:
        client.upload(adder(1, (-1,)), "m")
        assert add(client, "m", shape=(1000,)) == 1
        with refused("RESOURCE_EXHAUSTED"):
            client.upload(tiling((-1,), [1000]), "m")
        assert add(client, "m", shape=(1000,)) == add(client, "m", shape=(1,)) == 1
        assert client.upload(tiling((-1,), [1000]), "m").version == 2


@pytest.mark.parametrize("source", ["upload", "folder"])
def test_a_dynamic_model_that_cannot_be_built_replaces_nothing(live, live_client, source):
    name, file = f"dynamic-{source}", read_vgf(adder(161, (-1,)))
    (module,) = file.modules
    cut = write_vgf(replace(file, modules=(replace(module, code=module.code[: len(module.code) // 8 * 4]),)))
    path = live.folder / f"{name}.vgf"
    if source == "upload":
        live_client.upload(adder(160, (-1,)), name)
        with refused("INVALID_ARGUMENT"):
            live_client.upload(cut, name)
    else:
        (live.folder / ".whole").write_bytes(adder(160, (-1,)))
        (live.folder / ".whole").rename(path)
        wait_until(lambda: answer_or_code(live_client, name) == 160)
        (live.folder / ".cut").write_bytes(cut)
        (live.folder / ".cut").rename(path)
        wait_until(lambda: name in [model.name for model in live_client.list_broken_models()])
    assert add(live_client, name, shape=(7,)) == 160
    path.unlink(missing_ok=True)
    wait_until(lambda: not live_client.list_broken_models())
