"""Files of the model folder that fail to load. tests/end_to_end/test_versions.py has those that do."""

import resource

from tests.support.served import add, answer_or_code
from tests.support.server import wait_until
from tests.support.stand_in_models import adder, unbuildable

CANNOT_SERVE = "cannot serve a file in the model folder"


def put(path, data):
    hidden = path.with_name(f".{path.name}")
    hidden.write_bytes(data)
    hidden.replace(path)


def broken(client):
    return {model.name: model.reason for model in client.list_broken_models()}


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
