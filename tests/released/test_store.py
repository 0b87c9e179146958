"""A store and a cache that the released server wrote, under today's server."""

import shutil
from types import SimpleNamespace

import numpy as np
import pytest

from tests.released.installation import PATIENCE
from tests.released.models import offset, offset_of, reversing_program, slow_shader, values
from tests.released.remote_client import Refusal
from tests.support.models import convolution_vgf
from tests.support.programs import assert_results, load_case
from tests.support.toys import SCALE_SHADER, absolute, scale_placeholder
from vgfclient import Client

ODD_NAMES = ["größe", "画像分類", "team/model v2", "100%", "a%2Fb", "a/b", ".hidden", "..", "n" * 255]


def reference(model):
    return f"{model.name}:{model.version}" if model.name else model.digest


def listing(client):
    """An unnamed model's `created` is left out: it moves whenever the model is loaded."""
    return [vars(model) | ({} if model.name else {"created": None}) for model in client.list_models()]


def answer(client, model):
    """The outputs for small whole numbers, whose sums are exact in any order, or the refusal's code."""
    random = np.random.default_rng(0)
    inputs = {
        spec.name: random.integers(-9, 9, [3 if size < 0 else size for size in spec.shape]).astype(spec.dtype)
        for spec in model.inputs
    }
    push_constants = {each.name: np.float32([3]) for each in model.executables if each.push_constant_bytes}
    try:
        return values(client.run(reference(model), inputs, push_constants=push_constants))
    except Refusal as refusal:
        return str(refusal).partition(":")[0]


def answers(client):
    return {reference(model): answer(client, model) for model in client.list_models()}


def fill(client):
    for amount in 1, 2, 3, 4:
        client.upload(offset(amount), "versions")
    client.delete_model("versions:2")
    client.delete_model("versions:4")
    client.upload(offset(1), "deleted")
    client.delete_model("deleted")
    for index, name in enumerate(ODD_NAMES):
        client.upload(offset(10 + index), name)
    client.upload(offset(5))
    client.upload(convolution_vgf(), "convolution")
    client.upload(absolute((-1,)), "dynamic")
    client.upload(reversing_program(), "program")
    client.upload(load_case("programs", "reordered").program, "reordered")
    client.upload(scale_placeholder(), "bound", modules={"scale": SCALE_SHADER})
    client.upload(scale_placeholder(), modules={"scale": SCALE_SHADER.replace(b"factor *", b"factor +")})


@pytest.fixture(scope="module")
def written(release, released_client, tmp_path_factory):
    """The release's folder, and what the release said of it."""
    folder = tmp_path_factory.mktemp("written")
    with release.serving(folder, "--max-run-seconds", 0.001) as server:
        client = released_client(server)
        slow = client.upload(slow_shader(), "quarantined")
        assert answer(client, slow) == "UNAVAILABLE"
        assert server.process.wait(PATIENCE) == 3
    with release.serving(folder) as server:
        client = released_client(server)
        fill(client)
        said = SimpleNamespace(folder=folder, answers=answers(client), listing=listing(client))
    refused = {model: code for model, code in said.answers.items() if isinstance(code, str)}
    assert refused == {"quarantined:1": "FAILED_PRECONDITION"}
    assert len(said.answers) == 10 + len(ODD_NAMES)
    assert any((folder / "cache").iterdir())
    return said


@pytest.fixture(scope="module")
def upgraded(written, today):
    """Today's server on that folder, for tests that change nothing."""
    with today.serving(written.folder) as server:
        yield server


@pytest.fixture(scope="module")
def client(upgraded, released_client):
    return released_client(upgraded)


def test_the_listing_is_the_same(written, client):
    assert listing(client) == written.listing
    assert client.list_broken_models() == []


def test_every_model_gives_the_same_answer_or_stays_quarantined(written, client):
    assert answers(client) == written.answers


def test_every_model_gains_methods_and_answers_calls(upgraded):
    call = load_case("programs", "reordered").calls[0]
    with Client(upgraded.address) as client:
        assert {tuple(model.methods) for model in client.list_models()} == {("forward",)}
        assert client.call("versions", [0, 1, 2, 3])[0].tolist() == [3, 4, 5, 6]
        assert "`call`" in client.get_model("reordered").warnings[0]
        assert_results(client.call("reordered", *call.arguments), call.results)
        with client.sequence("reordered") as sequence:
            assert_results(sequence.call(*call.arguments), call.results)


def test_names_lead_to_their_newest_version(client):
    assert offset_of(client, "versions") == 3
    assert [offset_of(client, name) for name in ODD_NAMES] == [10 + n for n in range(len(ODD_NAMES))]


@pytest.mark.parametrize("model", ["versions:2", "versions:4", "deleted"])
def test_what_was_deleted_stays_so(client, model):
    with pytest.raises(Refusal, match=r"^NOT_FOUND"):
        client.get_model(model)


def test_today_carries_the_store_on_and_the_release_can_take_it_back(
    written, release, today, released_client, tmp_path
):
    shutil.copytree(written.folder, tmp_path, dirs_exist_ok=True)
    with today.serving(tmp_path) as server:
        client = released_client(server)
        assert client.upload(offset(3), "versions").version == 3
        assert client.upload(offset(6), "versions").version == 5
        assert client.upload(offset(6), "deleted").version == 2
        assert client.upload(offset(7), "größe").version == 2
        client.delete_model("a/b")
        client.delete_model("quarantined")
        slow = client.upload(slow_shader(), "pardoned")
        assert "y" in answer(client, slow)
        client.delete_model("pardoned")
        left = listing(client), answers(client)
    assert left[1].keys() ^ written.answers.keys() == {
        *("versions:5", "deleted:2", "größe:2", "a/b:1", "quarantined:1")
    }
    with release.serving(tmp_path) as server:
        client = released_client(server)
        assert (listing(client), answers(client)) == left
