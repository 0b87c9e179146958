"""The series by version, as a scrape gives them."""

import os
import shutil

import grpc
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.served import add
from tests.support.server import wait_until
from tests.support.stand_in import running_stand_in
from tests.support.stand_in_models import adder
from tests.support.streams import RawStream


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """One of its own, since other tests may use up a shared one's labels."""
    root = tmp_path_factory.mktemp("versions")
    (folder := root / "models").mkdir()
    with running_stand_in(root, "--models", folder, "--poll-seconds", 0.05) as server:
        server.folder = folder
        yield server
        assert "Traceback" not in server.log()


@pytest.fixture
def client(server):
    with server.client() as client:
        yield client


def samples(server, model):
    families = text_string_to_metric_families(server.metrics_text())
    found = [each for family in families for each in family.samples if each.name.startswith("vgf_version_")]
    return [sample for sample in found if sample.labels["model"] == model]


def states(server, model):
    found = [each.labels for each in samples(server, model) if each.name == "vgf_version_state"]
    return sorted(f"{labels['version']} {labels['state']}" for labels in found)


def test_each_version_has_counts_of_its_own(server, client):
    def metric(name, version, **labels):
        return server.metric(f"vgf_version_{name}", model=model, version=str(version), **labels)

    model = 'two "versions" \\n {é}'
    for value in 1, 2:
        client.upload(adder(value), model)
    add(client, f"{model}:1")
    with grpc.insecure_channel(server.address) as channel, RawStream(channel, model) as stream:
        stream.run([[0] * 4] * 3)
        timings = stream.receive().timings
        stream.run([0])
        stream.error("INVALID_ARGUMENT")
    assert [metric("requests_total", version, status="INVALID_ARGUMENT") for version in (1, 2)] == [0, 1]
    assert [metric("requests_total", version, status="OK") for version in (1, 2)] == [1, 1]
    assert [metric("rows_total", 1), metric("rows_total", 2), metric("batches_total", 2)] == [1, 3, 1]
    seconds = [
        metric(name, 2) for name in ("request_seconds_sum", "queue_seconds_total", "gpu_seconds_total")
    ]
    expected = [timings.total_us / 1e6, timings.queue_us / 1e6, timings.gpu_us / 1e6]
    assert seconds == pytest.approx(expected, abs=2e-6)


def test_states_follow_a_models_life_and_its_series_end_with_it(server, client):
    model = "followed"
    client.upload(adder(71), model)
    assert states(server, model) == ["1 serving"]
    assert {each.value for each in samples(server, model) if each.name.endswith("_total")} == {0}
    add(client, model)
    client.upload(adder(72), model)
    add(client, model)
    assert states(server, model) == ["1 standby", "2 serving"]
    client.pin_model(f"{model}:1")
    assert states(server, model) == ["1 pinned", "1 serving", "2 standby"]
    client.unload_model(model)
    assert states(server, model) == ["1 pinned", "1 unloaded", "2 unloaded"]
    client.load_model(model)
    client.unpin_model(model)
    assert states(server, model) == ["1 standby", "2 serving"]
    client.delete_model(f"{model}:2")
    assert {each.labels["version"] for each in samples(server, model)} == {"1"}
    assert states(server, model) == ["1 serving"]
    client.delete_model(model)
    assert not samples(server, model)
    assert server.metric("vgf_requests_total", model=model) == 2


def test_a_broken_file_shows_beside_the_version_that_serves(server):
    (folder := server.folder / "mixed").mkdir()
    for version, data in (1, adder(1)), (2, b"not a model"):
        (folder / str(version)).mkdir()
        (folder / f"{version}/model.vgf").write_bytes(data)
    wait_until(lambda: states(server, "mixed") == ["1 serving", "2 broken"])
    shutil.rmtree(folder)
    wait_until(lambda: not samples(server, "mixed"))


def test_a_stored_version_that_is_passed_over_is_broken(server, client):
    for value in 73, 74:
        client.upload(adder(value), "damaged")
    add(client, "damaged")
    (server.store / "names/damaged/2").write_text("not a digest")
    wait_until(lambda: states(server, "damaged") == ["1 serving", "2 broken", "2 standby"])
    assert add(client, "damaged") == 73


def test_any_files_name_stays_text_in_a_label(server):
    path = server.folder / os.fsdecode(b'a"} 1\nforged \xff.vgf')
    path.write_bytes(adder(1))
    wait_until(lambda: states(server, 'a"} 1\nforged ?') == ["1 broken"])
    path.unlink()
    wait_until(lambda: not server.metric("vgf_broken_models"))


def test_a_store_that_hangs_or_fails_costs_no_scrape_and_no_count(tmp_path):
    prelude = f"""
import os, time
from vgfserve.supervisor import version_series
from vgfserve.store.names import Names
version_series.BEAT_SECONDS = 0.1
def versions(self, name, original=Names.versions):
    while os.path.exists({str(tmp_path / "hang")!r}):
        time.sleep(0.01)
    if os.path.exists({str(tmp_path / "fail")!r}):
        raise OSError
    return original(self, name)
Names.versions = versions
"""
    with running_stand_in(tmp_path, prelude=prelude) as server, server.client() as client:
        client.upload(adder(1), "kept")
        add(client, "kept")
        (tmp_path / "fail").touch()
        server.metrics_text()  # before any reading has succeeded
        (tmp_path / "fail").unlink()
        wait_until(lambda: server.metric("vgf_version_requests_total", model="kept") == 1)
        for fault in "fail", "hang":
            (tmp_path / fault).touch()
            assert [server.metric("vgf_version_requests_total", model="kept") for _ in range(2)] == [1, 1]
