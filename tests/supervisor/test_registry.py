"""A replica follows what another does to their store."""

import pytest

from tests.support.served import add, answer_or_code
from tests.support.server import wait_until
from tests.support.stand_in import running_stand_in
from tests.support.stand_in_models import adder
from tests.support.stores import HEED_FILE_MODES
from tests.support.streams import refused

CANNOT_LOAD = "cannot load a new version; the old one goes on"


@pytest.fixture
def replica(stand_in, tmp_path):
    with running_stand_in(tmp_path, "--store", stand_in.store, "--poll-seconds", 0.02) as replica:
        yield replica


@pytest.fixture
def client(replica):
    with replica.client() as client:
        yield client


def test_a_version_that_failed_to_load_is_tried_until_it_does(stand_in_client, replica, client):
    stand_in_client.upload(adder(10), "retried")
    assert add(client, "retried") == 10
    with replica.faults.during("no-memory"):
        stand_in_client.upload(adder(11), "retried")
        wait_until(lambda: len(replica.faults.recorded("warmups")) >= 3)
        assert add(client, "retried") == 10
    wait_until(lambda: add(client, "retried") == 11)
    assert len(replica.events(CANNOT_LOAD)) == 1


@pytest.mark.parametrize("folder", ["blobs", "models"])
def test_a_damaged_version_is_taken_up_once_it_is_repaired(
    stand_in, stand_in_client, replica, client, folder
):
    old, new = 10 * len(folder), 10 * len(folder) + 1
    stand_in_client.upload(adder(old), folder)
    assert add(client, folder) == old
    digest = stand_in_client.upload(adder(new)).digest
    (stand_in.store / folder / digest.removeprefix("sha256:")).write_bytes(b"damaged")
    (stand_in.store / "names" / folder / "2").write_text(digest)
    wait_until(lambda: replica.events(CANNOT_LOAD))
    assert add(client, folder) == old
    assert stand_in_client.upload(adder(new), folder).version == 2
    wait_until(lambda: add(client, folder) == new)


def test_a_deleted_version_stops_answering_though_the_next_cannot_load(
    stand_in, stand_in_client, replica, client
):
    stand_in_client.upload(adder(30), "deleted")
    assert add(client, "deleted") == 30
    (stand_in.store / "names" / "deleted" / "2").write_bytes(b"\xff")
    wait_until(lambda: replica.events(CANNOT_LOAD))
    stand_in_client.delete_model("deleted:1")
    wait_until(lambda: answer_or_code(client, "deleted") == "DATA_LOSS")
    stand_in_client.delete_model("deleted")


def test_a_deleted_version_serves_until_the_next_is_warm_and_is_then_freed(stand_in_client, replica, client):
    stand_in_client.upload(adder(40), "swapped")
    assert add(client, "swapped") == 40
    with replica.faults.during("slow-build"):
        stand_in_client.upload(adder(41), "swapped")
        wait_until(lambda: replica.faults.count("held-builds"))
        stand_in_client.delete_model("swapped:1")
        stand_in_client.upload(adder(42), "marker")
        assert add(client, "marker") == 42
        stand_in_client.delete_model("marker")
        wait_until(lambda: answer_or_code(client, "marker") == "NOT_FOUND", "the replica to poll")
        assert add(client, "swapped") == 40
    wait_until(lambda: add(client, "swapped") == 41)
    wait_until(lambda: replica.metric("vgf_cache_models") == 1)


@pytest.mark.parametrize("entry", ["shut", "shut/1"])
def test_a_name_that_cannot_be_read_spoils_no_other_and_keeps_its_model(tmp_path, entry):
    with (
        running_stand_in(tmp_path / "a") as writer,
        running_stand_in(
            tmp_path / "b", "--store", writer.store, "--poll-seconds", 0.02, prelude=HEED_FILE_MODES
        ) as reader,
        writer.client() as writing,
        reader.client() as client,
    ):
        digest = writing.upload(adder(50), "shut").digest
        writing.upload(adder(51), "good")
        assert (add(client, "shut"), add(client, "good")) == (50, 51)
        (writer.store / "names" / entry).chmod(0)
        try:
            assert "good" in [model.name for model in client.list_models()]
            (broken,) = client.list_broken_models()
            assert broken.name == "shut"
            assert "Permission denied" in broken.reason
            writing.upload(adder(52), "good")
            wait_until(lambda: add(client, "good") == 52)
            assert add(client, "shut") == 50
            with refused("FAILED_PRECONDITION", "Permission denied"):
                client.delete_model(digest)
        finally:
            (writer.store / "names" / entry).chmod(0o755)
