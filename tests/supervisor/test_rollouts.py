"""Pins, rollbacks, loads and unloads, and which version a bare name means."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from tests.support.served import add, answer_or_code
from tests.support.server import wait_until
from tests.support.stand_in import running_stand_in
from tests.support.stand_in_models import adder, shader_adder, unbuildable
from tests.support.stores import HEED_FILE_MODES, damage, place, put
from tests.support.streams import RawStream, refused
from vgfclient import AsyncClient, VgfWarning
from vgfserve.store.store import Store


@pytest.fixture
def client(stand_in_client):
    return stand_in_client


def upload_all(client, name, *values):
    return [client.upload(adder(value), name) for value in values]


def standings(client, name):
    flags = ("serving", "pinned", "unloaded")
    listed = (model for model in client.list_models() if model.name == name)
    return {model.version: " ".join(flag for flag in flags if getattr(model, flag)) for model in listed}


def broken(client, name):
    return {model.version: model.reason for model in client.list_broken_models() if model.name == name}


@contextmanager
def traffic(client, *models):
    """Yields the set of answers. A request that fails raises."""
    seen, done = set(), threading.Event()

    def work(model):
        while not done.wait(0.001):
            seen.add(add(client, model))

    with ThreadPoolExecutor(len(models)) as threads:
        workers = [threads.submit(work, model) for model in models]
        try:
            yield seen
        finally:
            done.set()
    for worker in workers:
        worker.result()


def test_a_pin_takes_traffic_once_it_is_warm_and_open_streams_follow(stand_in, client, stand_in_channel):
    first, second = upload_all(client, "held", 2001, 2002)
    assert standings(client, "held") == {1: "", 2: "serving"}
    with RawStream(stand_in_channel, "held") as stream, ThreadPoolExecutor(1) as thread:
        builds = stand_in.faults.count("held-builds")
        with stand_in.faults.during("slow-build"):
            pinning = thread.submit(client.pin_model, first)
            wait_until(lambda: stand_in.faults.count("held-builds") > builds)
            assert add(client, "held") == 2002
        assert (pinning.result(), pinning.result().pinned, pinning.result().serving) == (first, True, True)
        stream.run([0] * 4)
        assert stream.answer() == [2001] * 4
    assert (add(client, "held:2"), standings(client, "held")) == (2002, {1: "serving pinned", 2: ""})
    assert client.unpin_model("held") == second
    assert (add(client, "held"), standings(client, "held")) == (2002, {1: "", 2: "serving"})


def test_pins_fail_no_request_reach_replicas_and_survive_a_restart(stand_in, client, tmp_path):
    upload_all(client, "shared", 2011, 2012, 2013)
    options = "--store", stand_in.store, "--poll-seconds", 0.02
    with running_stand_in(tmp_path, *options) as replica, replica.client() as other:
        with traffic(client, "shared", "shared") as here, traffic(other, "shared") as there:
            for version in (3, 1, 3, 2):
                client.pin_model(f"shared:{version}")
                assert add(client, "shared") == 2010 + version
                wait_until(lambda version=version: add(other, "shared") == 2010 + version)
        assert max(len(here), len(there)) > 1
    with running_stand_in(tmp_path, *options) as restarted, restarted.client() as other:
        assert (standings(other, "shared")[2], add(other, "shared")) == ("serving pinned", 2012)


def test_each_rollback_goes_one_sound_version_further_back(stand_in, client):
    models = upload_all(client, "back", 2021, 2022, 2023, 2024)
    damage(stand_in, models[1])
    assert client.rollback_model("back").version == 3
    assert client.rollback_model("back:4").version == 3, "as when the request is sent again"
    with pytest.warns(VgfWarning, match="version 2 cannot be served.*damaged"):
        assert client.rollback_model("back").version == 1
    with refused("FAILED_PRECONDITION", "no version before 1"):
        client.rollback_model("back")
    assert add(client, "back") == 2021
    client.delete_model("back")


def test_an_upload_to_a_pinned_name_is_stored_and_told_that_it_does_not_serve(client):
    client.pin_model(client.upload(adder(2031), "kept"))
    with pytest.warns(VgfWarning, match="does not serve.*pinned to version 1"):
        model = client.upload(adder(2032), "kept")
    assert (model.serving, add(client, model), add(client, "kept")) == (False, 2032, 2031)
    assert model in client.list_models()
    assert client.get_model(model).warnings == ()


def test_a_pinned_version_is_deleted_only_with_its_whole_name(client):
    client.pin_model(upload_all(client, "doomed", 2041, 2042)[0])
    with refused("FAILED_PRECONDITION", "pinned"):
        client.delete_model("doomed:1")
    client.delete_model("doomed")
    assert client.upload(adder(2043), "doomed").serving
    assert broken(client, "doomed") == {}


def test_a_bad_pin_changes_nothing(stand_in, client):
    damage(stand_in, upload_all(client, "firm", 2051, 2052)[0])
    (stand_in.store / "names" / "firm" / "3").write_text(client.upload(adder(2053)).digest)
    wait_until(lambda: add(client, "firm") == 2053)
    for model, code in {"firm:1": "DATA_LOSS", "firm:9": "NOT_FOUND", "firm": "INVALID_ARGUMENT"}.items():
        with refused(code):
            client.pin_model(model)
    with stand_in.faults.during("no-memory"), refused("RESOURCE_EXHAUSTED"):
        client.pin_model("firm:2")
    for change in (client.unpin_model, client.rollback_model, client.load_model, client.unload_model):
        with refused("NOT_FOUND", "no model 'absent'"):
            change("absent")
    assert (add(client, "firm"), standings(client, "firm")) == (2053, {2: "", 3: "serving"})
    assert client.pin_model("firm:2").serving
    client.delete_model("firm")


def test_a_damaged_pin_is_reported_and_can_be_cleared(stand_in, client):
    upload_all(client, "garbled", 2061, 2062)
    (stand_in.store / "names" / "garbled" / "pin").write_bytes(b"\xff")
    assert (add(client, "garbled"), list(broken(client, "garbled"))) == (2062, [0])
    client.unpin_model("garbled")
    assert broken(client, "garbled") == {}


def test_a_folders_name_is_pinned_and_falls_back_while_that_version_is_gone(stand_in, client):
    files = {version: stand_in.folder / "filed" / str(version) / "model.vgf" for version in (1, 2, 3)}
    for version, path in files.items():
        place(path, adder(2070 + version))
    wait_until(lambda: standings(client, "filed") == {1: "", 2: "", 3: "serving"})
    assert (client.rollback_model("filed").version, add(client, "filed")) == (2, 2072)
    files[2].unlink()
    wait_until(lambda: answer_or_code(client, "filed") == 2071, "the version below the pin")
    assert "pinned to this version, which is gone" in broken(client, "filed")[2]
    place(files[2], adder(2074))
    wait_until(lambda: add(client, "filed") == 2074)


def test_a_store_that_cannot_be_written_takes_no_pin_and_keeps_the_one_it_has(tmp_path):
    with running_stand_in(tmp_path, prelude=HEED_FILE_MODES) as server, server.client() as client:
        client.pin_model(upload_all(client, "m", 1, 2, 3)[1])
        modes = {path: path.stat().st_mode for path in (server.store, *server.store.rglob("*"))}
        try:
            for path, mode in modes.items():
                path.chmod(mode & ~0o222)
            for change, model in ((client.pin_model, "m:3"), (client.unpin_model, "m")):
                with refused("FAILED_PRECONDITION", "Permission denied"):
                    change(model)
            client.unload_model("m")
            assert (client.load_model("m").version, add(client, "m")) == (2, 2)
        finally:
            for path, mode in modes.items():
                path.chmod(mode)


def test_an_unloaded_name_stays_so_through_a_pin_until_it_is_loaded(stand_in, client):
    upload_all(client, "shelved", 2081, 2082)

    async def manage():
        async with AsyncClient(stand_in.address) as other:
            await other.unload_model("shelved")
            with pytest.warns(VgfWarning, match="unloaded"):
                await other.pin_model("shelved:1")
            assert answer_or_code(client, "shelved") == "NOT_FOUND"
            assert standings(client, "shelved") == {1: "pinned unloaded", 2: "unloaded"}
            changes = other.load_model, other.unpin_model, other.rollback_model
            return [(await change("shelved")).version for change in changes]

    assert (asyncio.run(manage()), add(client, "shelved")) == ([1, 2, 1], 2081)


def test_a_broken_file_keeps_no_sound_version_from_loading(stand_in, client):
    place(stand_in.folder / "mixed/2/model.vgf", b"junk")
    with refused("FAILED_PRECONDITION", "mixed/2/model.vgf"):
        client.load_model("mixed")
    place(stand_in.folder / "mixed/1/model.vgf", adder(2091))
    with pytest.warns(VgfWarning, match="mixed/2/model.vgf"):
        assert client.load_model("mixed").version == 1
    (stand_in.folder / "mixed/2/model.vgf").unlink()


@pytest.mark.parametrize("fault", ["damaged", "unbuildable", "unreadable"])
def test_a_bare_name_means_its_newest_sound_version(stand_in, client, fault):
    store = Store(stand_in.store, 1 << 30)
    files = {"damaged": adder(2102), "unbuildable": unbuildable(), "unreadable": b"junk 2102"}
    put(store, adder(2101), fault)
    newest = put(store, files[fault], fault)
    if fault == "damaged":
        damage(stand_in, newest)
    assert (add(client, fault), list(broken(client, fault))) == (2101, [2])
    assert standings(client, fault) == {1: "serving"}
    events = stand_in.events("cannot load a version; another serves")
    assert [each["serving"] for each in events if each["model"] == f"{fault}:2"] == [f"{fault}:1"]
    client.delete_model(fault)


def test_a_version_that_is_quarantined_gives_way_until_that_is_lifted(stand_in, client):
    client.upload(adder(2111), "harmful")
    digest = client.upload(shader_adder(2112), "harmful").digest
    assert add(client, "harmful") == 2112
    quarantine = Store(stand_in.store, 1 << 30).quarantine
    quarantine.record(digest)
    wait_until(lambda: answer_or_code(client, "harmful") == 2111)
    quarantine.lift(digest)
    wait_until(lambda: add(client, "harmful") == 2112)
