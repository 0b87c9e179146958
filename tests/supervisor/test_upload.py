"""An upload that is refused, cut off or crossed by a delete."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.served import add
from tests.support.server import wait_until
from tests.support.stand_in import running_stand_in
from tests.support.stand_in_models import adder, unbuildable
from tests.support.stores import HEED_FILE_MODES, files_of
from tests.support.streams import refused
from vgfclient import VgfError
from vgfserve.store.store import Store


def held_upload(server, thread, client, *arguments):
    """Call during "slow-build". The files have arrived, and the model is being warmed."""
    before = server.faults.count("held-builds")
    upload = thread.submit(client.upload, *arguments)
    wait_until(lambda: server.faults.count("held-builds") > before)
    return upload


@pytest.mark.parametrize("file", [unbuildable(), b"not a model"], ids=["unbuildable", "unreadable"])
@pytest.mark.parametrize("name", ["", "plus1", "fresh"])
def test_a_refused_upload_leaves_nothing(stand_in, stand_in_client, file, name):
    wait_until(lambda: not files_of(stand_in.store / "incoming"))
    files, loaded = set(stand_in.store.rglob("*")), stand_in.metric("vgf_cache_models")
    with refused("INVALID_ARGUMENT"):
        stand_in_client.upload(file, name)
    wait_until(lambda: set(stand_in.store.rglob("*")) == files)
    wait_until(lambda: stand_in.metric("vgf_cache_models") <= loaded)  # once the front ends have let go
    assert add(stand_in_client, "plus1") == 1


def test_a_kill_during_the_warm_up_leaves_nothing(tmp_path):
    with (
        running_stand_in(tmp_path) as server,
        server.client(reconnect_timeout=0) as client,
        ThreadPoolExecutor(1) as thread,
        server.faults.during("slow-build"),
    ):
        upload = held_upload(server, thread, client, adder(1), "unfinished")
        assert client.list_models() == []
        server.kill()
        assert isinstance(upload.exception(), VgfError)
    with running_stand_in(tmp_path) as server:
        assert set(files_of(server.store)) == {"format", "lock"}


def test_an_upload_that_has_arrived_goes_on_when_its_client_leaves(stand_in, stand_in_client):
    with stand_in.faults.during("slow-build"), ThreadPoolExecutor(1) as thread, stand_in.client() as leaving:
        held_upload(stand_in, thread, leaving, adder(2), "orphan")
        leaving.close()
        wait_until(lambda: not stand_in.metric("vgf_streams"))
    wait_until(lambda: "orphan" in [model.name for model in stand_in_client.list_models()])


def test_only_the_two_newest_uploads_go_on_without_their_clients(stand_in, stand_in_client):
    def stored():
        return [model.name for model in stand_in_client.list_models() if model.name.startswith("left")]

    with stand_in.faults.during("slow-build"), ThreadPoolExecutor(1) as thread:
        for number in range(3):
            with stand_in.client() as leaving:
                held_upload(stand_in, thread, leaving, adder(900 + number), f"left{number}")
            wait_until(lambda: not stand_in.metric("vgf_streams"))
    wait_until(lambda: not files_of(stand_in.store / "incoming"))
    assert stored() == ["left1", "left2"]


@pytest.mark.parametrize("where", ["here", "on a replica"])
def test_deleting_the_same_content_does_not_fail_an_upload(stand_in, stand_in_client, tmp_path, where):
    value = 500 + len(where)
    with (
        running_stand_in(tmp_path, "--store", stand_in.store) as replica,
        (stand_in if where == "here" else replica).client() as deleting,
        ThreadPoolExecutor(1) as thread,
    ):
        digest = deleting.upload(adder(value), "old").digest
        with stand_in.faults.during("slow-build"):
            upload = held_upload(stand_in, thread, stand_in_client, adder(value), "new")
            deleting.delete_model("old")
            assert not (stand_in.store / "blobs" / digest.removeprefix("sha256:")).exists()
        upload.result()
        assert add(stand_in_client, "new") == add(deleting, "new") == value


def test_a_store_that_cannot_be_written_says_so_and_goes_on_serving(tmp_path):
    with running_stand_in(tmp_path, prelude=HEED_FILE_MODES) as server, server.client() as client:
        client.upload(adder(1), "kept")
        modes = {path: path.stat().st_mode for path in (server.store, *server.store.rglob("*"))}
        try:
            for path, mode in modes.items():
                path.chmod(mode & ~0o222)
            for change in (
                lambda: client.upload(adder(2), "new"),
                lambda: client.upload(adder(1), "again"),
                lambda: client.delete_model("kept"),
            ):
                with refused("FAILED_PRECONDITION", "Permission denied"):
                    change()
            assert add(client, "kept") == 1
        finally:
            for path, mode in modes.items():
                path.chmod(mode)


def test_a_long_name_in_any_script_is_served(stand_in_client):
    name = "品質検査" * 20
    assert stand_in_client.upload(adder(3), name).name == name
    assert add(stand_in_client, f"{name}:1") == 3
    stand_in_client.delete_model(name)


def test_what_cannot_be_swept_from_incoming_stops_neither_a_start_nor_an_upload(tmp_path):
    incoming = Store(tmp_path / "store", 1 << 20).root / "incoming"
    (incoming / "@eaDir").mkdir()
    (incoming / "another-users").touch(0o444)
    os.mkfifo(incoming / "pipe")
    with running_stand_in(tmp_path, prelude=HEED_FILE_MODES) as server, server.client() as client:
        assert add(client, client.upload(adder(1), "new")) == 1
