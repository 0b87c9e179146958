"""A rolling update: a released replica and one of today's, running at once on one store."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tritonclient.grpc as triton

from tests.released.installation import wait_until
from tests.released.models import offset, offset_of, reversing_program, values
from tests.released.remote_client import Refusal
from tests.support.programs import assert_results, load_case
from tests.support.toys import SCALE_SHADER, scale_placeholder
from vgfclient import Client

POLL_OFTEN = "--poll-seconds", 0.05


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("replicas")


@pytest.fixture(scope="module")
def new(today, released_client, folder):
    """Today's replica starts first, so the release meets a store that it did not create."""
    with today.serving(folder, *POLL_OFTEN) as server:
        yield released_client(server)


@pytest.fixture(scope="module")
def old_server(new, release, folder):
    with release.serving(folder, *POLL_OFTEN) as server:
        yield server


@pytest.fixture(scope="module")
def old(old_server, released_client):
    return released_client(old_server)


@pytest.fixture(params=["the release writes", "today writes"])
def roles(request, old, new):
    """The writer, the reader, and a name that no other test uses."""
    return *((old, new) if request.param == "the release writes" else (new, old)), request.node.name


def wait_for_offset(client, model, amount):
    """None waits until the model is not found."""

    def current():
        try:
            return offset_of(client, model)
        except Refusal as refusal:
            if not str(refusal).startswith("NOT_FOUND"):
                raise
            return None

    wait_until(lambda: current() == amount, f"{model} to add {amount}")


def wait_for_listing(client, model):
    wait_until(lambda: model in client.list_models(), f"{model.name} to be listed")


def test_each_follows_the_others_uploads_and_deletions(roles):
    writer, reader, name = roles
    for amount in 1, 2:
        wait_for_listing(reader, writer.upload(offset(amount), name))
        wait_for_offset(reader, name, amount)
    writer.delete_model(f"{name}:2")
    wait_for_offset(reader, name, 1)
    assert reader.upload(offset(3), name).version == 3
    wait_for_offset(writer, name, 3)
    writer.delete_model(name)
    wait_for_offset(reader, name, None)
    wait_until(lambda: name not in [model.name for model in reader.list_models()], "the name to go")


def test_each_follows_the_others_unnamed_models(roles):
    writer, reader, _ = roles
    digest = writer.upload(offset(4)).digest
    wait_for_offset(reader, digest, 4)
    writer.delete_model(digest)
    wait_for_offset(reader, digest, None)


def test_each_serves_the_others_modules_programs_and_encoded_names(roles):
    writer, reader, name = roles
    bound, program = f"{name}/größe", f"{name} 100%"
    wait_for_listing(reader, writer.upload(scale_placeholder(), bound, modules={"scale": SCALE_SHADER}))
    wait_for_listing(reader, writer.upload(reversing_program(), program))
    outputs = reader.run(bound, {"x": [1, 2, 3, 4]}, push_constants={"scale": np.float32([2])})
    assert values(outputs) == {"y": ("float32", [2, 4, 6, 8])}
    assert values(reader.run(program, {"input_0": [1, 2, 3, 4]})) == {"output_0": ("int8", [4, 3, 2, 1])}
    writer.delete_model(bound)
    writer.delete_model(program)


def test_a_deletion_spares_the_files_of_a_name_that_the_other_has_just_added(roles, folder):
    writer, reader, name = roles
    file = offset(5)
    digest = reader.upload(file, f"{name} first").digest
    writer.upload(file, name)
    reader.delete_model(f"{name} first")
    assert (folder / "store/blobs" / digest.removeprefix("sha256:")).read_bytes() == file
    wait_for_offset(reader, name, 5)
    writer.delete_model(name)


def test_uploads_at_once_get_a_version_each(old_server, todays_client, new):
    def upload_all(client, files):
        return {client.upload(file, "contested").version: amount for amount, file in files.items()}

    old = todays_client(old_server)  # a client process makes one call at a time
    shares = [{amount: offset(amount) for amount in range(first, first + 4)} for first in (10, 20)]
    with ThreadPoolExecutor() as threads:
        from_old, from_new = threads.map(upload_all, (old, new), shares)
    assert sorted([*from_old, *from_new]) == list(range(1, 9))
    for version, amount in (from_old | from_new).items():
        for client in old, new:
            wait_for_offset(client, f"contested:{version}", amount)


def test_a_name_too_long_for_the_release_is_safe_with_it(old, new, release, released_client, folder):
    """The release lists it under an alias, and so keeps its files."""
    long_name = "画像分類" * 10
    stored = new.upload(offset(7), long_name)
    assert old.upload(offset(7), "twin").digest == stored.digest
    old.delete_model("twin")  # which makes the release sweep away every file that it thinks unused
    with release.serving(folder) as restarted:
        for client in old, released_client(restarted):
            (alias,) = [model.name for model in client.list_models() if model.digest == stored.digest]
            assert alias.startswith(long_name[:15])
            assert client.list_broken_models() == []
            assert offset_of(client, stored.digest) == 7
    assert offset_of(new, long_name) == 7


def test_whole_programs_in_the_store_do_not_harm_the_release_nor_it_them(
    old, new, release, released_client, folder
):
    case = load_case("programs", "classifier")
    inputs = {f"input_{position}": x for position, x in enumerate(case.calls[0].arguments)}
    old.upload(offset(8), "plain")
    new.upload(case.program, "whole")
    unnamed = new.upload(load_case("programs", "prefill_and_decode").program)
    with release.serving(folder) as restarted:
        for client in old, released_client(restarted):
            assert {"whole", unnamed.digest} == {each.name for each in client.list_broken_models()}
            with pytest.raises(Refusal, match=r"^INVALID_ARGUMENT: .*ExecuTorch"):
                client.run("whole", inputs)
            assert "plain" in [model.name for model in client.list_models()]
            assert offset_of(client, "plain") == 8
    old.delete_model("plain")  # which makes the release sweep away every file that it thinks unused
    for digest in new.get_model("whole").digest, unnamed.digest:
        assert (folder / "store/blobs" / digest.removeprefix("sha256:")).exists()
    assert_results(list(new.run("whole", inputs).values()), case.calls[0].results)
    new.delete_model("whole")
    new.delete_model(unnamed.digest)


def test_the_release_overlooks_pins_and_follows_a_replaced_version(old, today, folder):
    with (
        today.serving(folder, *POLL_OFTEN) as server,
        Client(server.address) as client,
        triton.InferenceServerClient(server.address) as kserve,
    ):
        for amount in 30, 31:
            client.upload(offset(amount), "rolled")
        client.rollback_model("rolled")
        assert [offset_of(old, model) for model in ("rolled", "rolled:1")] == [31, 30]
        assert "rolled" not in [each.name for each in old.list_broken_models()]
        kserve.load_model("rolled", config="{}", files={"file:1/model.vgf": offset(32)})
        wait_for_offset(old, "rolled:1", 32)
        assert old.upload(offset(33), "rolled").version == 3
        assert offset_of(client, "rolled") == 32
        old.delete_model("rolled:1")
        wait_until(lambda: offset_of(client, "rolled") == 33, "the newest to stand in for the pinned version")
        client.delete_model("rolled")
