"""A new version that changes a signature or replaces another, with and without --strict-versions."""

import json
from dataclasses import replace

import numpy as np
import pytest
import tritonclient.grpc as triton

from tests.supervisor.test_rollouts import broken, standings, traffic
from tests.support.served import add, answer_or_code
from tests.support.server import wait_until
from tests.support.stand_in import running_stand_in
from tests.support.stand_in_models import adder, unbuildable
from tests.support.stores import place
from tests.support.streams import refused
from vgfclient import VgfWarning
from vgfserve.protocol.models import FORWARD, RUN, Description, Method, Model, ModelId
from vgfserve.protocol.tensors import TensorSpec
from vgfserve.supervisor.signature_changes import signature_change

WIDER = r"input 0 was 'input_0' int32\[4\], and is 'input_0' int32\[8\]"


def load(server, name, files, config="{}"):
    """`files` are by version, or by name."""
    keys = {f"file:{key}/model.vgf" if isinstance(key, int) else f"file:{key}": x for key, x in files.items()}
    with triton.InferenceServerClient(server.address) as client:
        client.load_model(name, config=config, files=keys or None)


def warnings_of(server, name):
    return [event["warning"] for event in server.events("model has a warning") if event["model"] == name]


def strict(root):
    (root / "models").mkdir(exist_ok=True)
    return running_stand_in(root, "--strict-versions", "--models", root / "models", "--poll-seconds", 0.02)


def test_a_signature_is_the_methods_and_their_tensors_names_types_shapes_and_order():
    x, y = TensorSpec("x", np.dtype("int8"), (2,)), TensorSpec("y", np.dtype("int8"), (-1,))

    def described(inputs=(x, y), **others):
        method = Method(inputs, (y,), ())
        return Description("", 0, {RUN: method, FORWARD: method, **others})

    def change(new):
        return signature_change(Model(ModelId("m", 1, ""), 0, described()), new).partition("m:1: ")[2]

    assert change(replace(described((x._replace(scale=2.0), y)), state=(x,), size=1)) == ""
    assert change(described((x,))) == "input 1 was 'y' int8[-1], and is gone"
    assert change(described((y, x))).count("input") == 2
    assert change(described((x._replace(name="z"), y))) == "input 0 was 'x' int8[2], and is 'z' int8[2]"
    assert change(described((x._replace(dtype=np.dtype("bool")), y))).endswith("is 'x' bool[2]")
    assert change(described(decode=Method((), (), ()))) == "method 'decode' is new"
    assert change(described((x,) * 100)).endswith("; and 94 more")


def test_another_signature_is_a_warning_to_the_uploader_and_in_the_log(stand_in, stand_in_client):
    assert [stand_in_client.upload(adder(value), "widened").warnings for value in (1, 2)] == [(), ()]
    with pytest.warns(VgfWarning, match=f"differs from that of widened:2: {WIDER}"):
        model = stand_in_client.upload(adder(3, (8,)), "widened")
    assert add(stand_in_client, "widened", shape=(8,)) == 3
    assert warnings_of(stand_in, "widened") == list(model.warnings)


def test_another_signature_in_the_folder_is_a_warning(stand_in, stand_in_client):
    place(stand_in.folder / "grown/1/model.vgf", adder(4))
    wait_until(lambda: answer_or_code(stand_in_client, "grown") == 4)
    place(stand_in.folder / "grown/2/model.vgf", adder(5, (8,)))
    wait_until(lambda: stand_in_client.get_model("grown").version == 2)
    (warning,) = warnings_of(stand_in, "grown")
    assert "differs from that of grown:1" in warning


def test_strict_versions_refuses_uploads_and_loads_that_change_what_clients_rely_on(tmp_path):
    with strict(tmp_path) as server, server.client() as client:
        client.upload(adder(1), "m")
        with refused("FAILED_PRECONDITION", f"--strict-versions.*{WIDER}"):
            client.upload(adder(2, (8,)), "m")
        for files, reason in (({2: adder(2, (8,))}, WIDER), ({1: adder(2)}, "replaces the bytes of m:1")):
            with pytest.raises(triton.InferenceServerException, match=f"--strict-versions.*{reason}"):
                load(server, "m", files)
        load(server, "m", {1: adder(1)})
        assert (add(client, "m"), len(client.list_models())) == (1, 1)
        load(server, "fresh", {1: adder(3, (8,)), 2: adder(4)})
        assert (add(client, "fresh"), client.upload(adder(5), "fresh").version) == (4, 3)


def test_a_strict_folder_serves_the_same_after_a_restart(tmp_path):
    def file(name, version):
        return tmp_path / "models" / name / str(version) / "model.vgf"

    def check(client):
        assert (add(client, "history"), add(client, "guarded")) == (12, 21)
        assert list(standings(client, "history")) == [1, 2, 3]
        assert "--strict-versions" in broken(client, "guarded")[2]

    place(file("history", 2), adder(11, (8,)))
    place(file("history", 3), adder(12))
    place(file("guarded", 1), adder(21))
    with strict(tmp_path) as server, server.client() as client:
        assert add(client, "guarded") == 21
        place(file("history", 1), adder(10, (2,)))
        place(file("guarded", 2), adder(22, (8,)))
        wait_until(lambda: broken(client, "guarded") and 1 in standings(client, "history"))
        check(client)
    with strict(tmp_path) as server, server.client() as client:
        check(client)
        file("guarded", 1).unlink()
        wait_until(lambda: standings(client, "guarded") == {2: "serving"})


def test_a_load_replaces_a_version_and_fails_no_request(stand_in, stand_in_client, tmp_path):
    client, options = stand_in_client, ("--store", stand_in.store, "--poll-seconds", 0.02)
    load(stand_in, "reloaded", {1: adder(3000)})
    first = client.get_model("reloaded").digest
    with (
        running_stand_in(tmp_path, *options) as replica,
        replica.client() as other,
        traffic(client, "reloaded", "reloaded:1"),
        traffic(other, "reloaded", "reloaded:1"),
    ):
        for value in range(3001, 3006):
            load(stand_in, "reloaded", {1: adder(value)})
            assert (add(client, "reloaded"), add(client, "reloaded:1")) == (value, value)
        wait_until(lambda: (add(other, "reloaded"), add(other, "reloaded:1")) == (3005, 3005))
        with pytest.raises(triton.InferenceServerException, match="cannot be built"):
            load(stand_in, "reloaded", {1: unbuildable()})
    assert (add(client, "reloaded"), add(client, first)) == (3005, 3000)
    assert warnings_of(stand_in, "reloaded") == ["it replaces the bytes of reloaded:1"] * 5
    client.delete_model("reloaded")
    load(stand_in, "reloaded", {1: adder(3006)})
    assert add(client, "reloaded") == 3006


def test_what_was_loaded_serves_until_the_next_upload_unless_the_name_is_pinned(stand_in, stand_in_client):
    client = stand_in_client
    load(stand_in, "chosen", {1: adder(3011), 3: adder(3013)})
    for newest in (3013, 3014):  # the first has no new version
        load(stand_in, "chosen", {2: adder(3012)})
        assert (add(client, "chosen"), standings(client, "chosen")[2]) == (3012, "serving")
        assert (client.upload(adder(newest), "chosen").warnings, add(client, "chosen")) == ((), newest)
    client.pin_model("chosen:1")
    with pytest.raises(triton.InferenceServerException, match="pinned to version 1"):
        load(stand_in, "chosen", {5: adder(3015)})
    assert list(standings(client, "chosen")) == [1, 2, 3, 4]


@pytest.mark.parametrize(
    ("config", "files", "reason"),
    [
        ("max_batch_size: 4", {}, "not a model configuration in JSON"),
        ('{"name": "other"}', {}, "the config is for 'other'"),
        ('{"input": [{"name": "x", "dims": [5]}]}', {}, "does not fit the model"),
        ("{}", {"notes.txt": b""}, "got 'file:notes.txt'"),
        ("{}", {"labels.txt": b"\xff"}, "labels.txt: line 1"),
    ],
)
def test_a_load_with_a_bad_config_changes_nothing(stand_in, stand_in_client, config, files, reason):
    for models in ({1: adder(3021)}, {}):
        with pytest.raises(triton.InferenceServerException, match=reason):
            load(stand_in, "plus1", models | files, config)
    assert add(stand_in_client, "plus1") == 1


def test_a_loads_config_holds_through_pins_until_the_next_load(stand_in, stand_in_client):
    def input_name():
        with triton.InferenceServerClient(stand_in.address) as client:
            return client.get_model_metadata("configured").inputs[0].name

    config = {
        "input": [{"name": "x", "dims": [4]}],
        "instance_group": [],
        "version_policy": {"latest": {"num_versions": 1}},
    }
    load(stand_in, "configured", {1: adder(3031), 2: adder(3032), "labels.txt": b"a\nb"}, json.dumps(config))
    (event,) = stand_in.events("a load's config has settings that are not used")
    assert event["settings"] == "instance_group, version_policy"
    stand_in_client.rollback_model("configured")
    assert input_name() == "x"
    load(stand_in, "configured", {}, json.dumps({"input": [{"name": "y"}]}))
    assert input_name() == "y"
    stand_in_client.load_model("configured")
    assert input_name() == "input_0"
