"""Files of the model folder that fail to load. tests/end_to_end/test_versions.py has those that do."""

import resource
from pathlib import Path

import pytest
import tritonclient.grpc as triton

from tests.support.model_folder import broken
from tests.support.served import add, answer_or_code
from tests.support.server import wait_until
from tests.support.stand_in import running_stand_in
from tests.support.stand_in_models import adder, unbuildable
from tests.support.stores import HEED_FILE_MODES

CANNOT_SERVE = "cannot serve a file in the model folder"


def put(path, data):
    hidden = path.with_name(f".{path.name}")
    hidden.write_bytes(data)
    hidden.replace(path)


def test_a_file_is_served_once_the_disk_has_room(stand_in, stand_in_client):
    limits = resource.prlimit(stand_in.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(stand_in.process.pid, resource.RLIMIT_FSIZE, (1 << 20, limits[1]))
    try:
        put(stand_in.folder / "large.vgf", adder(2) + b" " * (2 << 20))
        assert "too large" in wait_until(lambda: broken(stand_in_client).get("large"))
    finally:
        resource.prlimit(stand_in.process.pid, resource.RLIMIT_FSIZE, limits)
    wait_until(lambda: answer_or_code(stand_in_client, "large") == 2)
    assert "large" not in broken(stand_in_client)


def test_only_a_failure_that_may_pass_is_tried_again_and_it_is_logged_once(stand_in, stand_in_client):
    def attempts():
        return [digest for digest, _ in stand_in.faults.recorded("warmups")[before:]]

    put(stand_in.folder / "invalid.vgf", adder(3))
    wait_until(lambda: answer_or_code(stand_in_client, "invalid") == 3)
    before = len(stand_in.faults.recorded("warmups"))
    put(stand_in.folder / "invalid.vgf", unbuildable())
    wait_until(lambda: "invalid" in broken(stand_in_client))
    with stand_in.faults.during("no-memory"):
        put(stand_in.folder / "unlucky.vgf", adder(4))
        wait_until(lambda: len(attempts()) >= 4)
    wait_until(lambda: answer_or_code(stand_in_client, "unlucky") == 4)
    assert attempts().count(attempts()[0]) == 1
    assert add(stand_in_client, "invalid") == 3, "the last good content goes on serving"
    assert sum("unlucky" in event["file"] for event in stand_in.events(CANNOT_SERVE)) == 1


def test_a_subfolder_that_cannot_be_entered_is_reported_and_stops_no_other(tmp_path):
    folder = tmp_path / "models"
    (folder / "shut").mkdir(parents=True)
    put(folder / "shut" / "model.vgf", adder(5))
    put(folder / "good.vgf", adder(6))
    (folder / "shut").chmod(0o644)
    options = "--models", folder, "--poll-seconds", 0.05
    with running_stand_in(tmp_path, *options, prelude=HEED_FILE_MODES) as server, server.client() as client:
        assert add(client, "good") == 6
        assert "Permission denied" in broken(client)["shut"]
        (folder / "shut").chmod(0o755)
        wait_until(lambda: answer_or_code(client, "shut") == 5)


def test_a_changed_file_is_served_though_the_client_that_asked_to_load_it_has_left(tmp_path):
    (folder := tmp_path / "models").mkdir()
    put(folder / "m.vgf", adder(7))
    with (
        running_stand_in(tmp_path, "--models", folder, "--poll-seconds", 3600) as server,
        server.client() as client,
        triton.InferenceServerClient(server.address) as other,
    ):
        assert add(client, "m") == 7
        put(folder / "m.vgf", adder(8))
        with server.faults.during("slow-build"):
            with pytest.raises(triton.InferenceServerException, match="DEADLINE_EXCEEDED"):
                other.load_model("m", client_timeout=0.5)
            assert add(client, "m") == 7
        other.load_model("m")
        assert add(client, "m") == 8


@pytest.mark.parametrize(
    "damage", [Path.unlink, lambda path: path.write_bytes(b"junk")], ids=["lost", "changed"]
)
def test_a_damaged_copy_is_made_again_from_the_folder(stand_in, stand_in_client, damage):
    put(stand_in.folder / "mended.vgf", adder(9))
    wait_until(lambda: answer_or_code(stand_in_client, "mended") == 9)
    copy = stand_in.store / "blobs" / stand_in_client.get_model("mended").digest.removeprefix("sha256:")
    damage(copy)
    wait_until(lambda: copy.exists() and copy.read_bytes() == adder(9))
    assert add(stand_in_client, "mended") == 9
