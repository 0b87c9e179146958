"""Which versions of the model folder are served, with which configuration, as its files change."""

import json
import shutil
from contextlib import contextmanager

import numpy as np
import pytest
import tritonclient.grpc as triton

from tests.support.model_folder import CANNOT_FOLLOW, RECOVERED, broken, traffic
from tests.support.served import add, answer_or_code
from tests.support.server import wait_until
from tests.support.stand_in import running_stand_in
from tests.support.stand_in_models import adder, sum_and_difference, unbuildable
from tests.support.stores import place
from tests.support.streams import refused
from vgfclient import VgfWarning

BAD_CONFIG = "cannot follow a model's configuration"
UNLOADING = "unloading a version of the model folder"
OVERWRITTEN = "a version in the model folder was overwritten"
# Logs each scan, with what the folder then tells readiness.
SPY = """
import json, logging
from vgfserve.supervisor.folder import Folder

async def scan(self, *arguments, real=Folder.scan, **options):
    await real(self, *arguments, **options)
    state = {"problems": json.dumps(self.config_problems), "source": self.source_problem}
    logging.getLogger("vgfserve.spy").info("scanned", extra=state)
Folder.scan = scan
"""


class Watched:
    def __init__(self, server, client, folder):
        self.server, self.client, self.folder = server, client, folder

    def put(self, path, data):
        place(self.folder / path, data)

    def state(self):
        return wait_until(lambda: self.server.events("scanned"))[-1]

    def problem(self, name):
        return json.loads(self.state()["problems"]).get(name, "")

    def pass_polls(self):
        before = len(self.server.events("scanned"))
        wait_until(lambda: len(self.server.events("scanned")) > before + 2)

    def serves(self, name, *versions):
        def served():
            return tuple(model.version for model in self.client.list_models() if model.name == name)

        wait_until(lambda: served() == versions, f"{name} to have the versions {versions}")

    def gives(self, model, expected):
        wait_until(lambda: answer_or_code(self.client, model) == expected, f"{model} to give {expected}")

    def events(self, message, name):
        return [event for event in self.server.events(message) if event["model"].split(":")[0] == name]


@contextmanager
def watching(root, *options):
    (folder := root / "models").mkdir(exist_ok=True)
    options = "--models", folder, "--poll-seconds", 0.03, *options
    with running_stand_in(root, *options, prelude=SPY) as server, server.client() as client:
        yield Watched(server, client, folder)
        assert "Traceback" not in server.log()


@pytest.fixture(scope="module")
def watched(tmp_path_factory):
    with watching(tmp_path_factory.mktemp("watched")) as shared:
        yield shared


@pytest.fixture
def kserve(watched):
    with triton.InferenceServerClient(watched.server.address) as client:
        yield client


def test_latest_skips_a_broken_version_and_goes_back_with_no_failed_request(watched):
    watched.put("latest/config.pbtxt", b"version_policy { latest { num_versions: 1 } }")
    watched.put("latest/3/model.vgf", unbuildable())
    watched.put("latest/2/model.vgf", adder(2))
    watched.put("latest/1/model.vgf", adder(1))
    watched.serves("latest", 2)
    assert "latest/3/model.vgf" in broken(watched.client)["latest"]
    with traffic(watched.server, "latest") as answers:
        watched.put("latest/3/model.vgf", adder(3))
        watched.serves("latest", 3)
        with watched.server.faults.during("slow-build"):
            shutil.rmtree(watched.folder / "latest/3")
            watched.pass_polls()
            wait_until(lambda: answers[-1:] == [3])
        wait_until(lambda: answers[-1] == 2)
    reasons = [(event["model"], event["reason"]) for event in watched.events(UNLOADING, "latest")]
    assert reasons == [("latest:2", "version_policy leaves it out"), ("latest:3", "its file is gone")]
    (watched.folder / "latest/config.pbtxt").unlink()
    watched.serves("latest", 1, 2)


def test_specific_never_takes_the_model_away(watched):
    def choose(*versions):
        policy = f"version_policy {{ specific {{ versions: {list(versions)} }} }}"
        watched.put("specific/config.pbtxt", policy.encode())

    choose(1, 2)
    for number, file in enumerate([adder(1), adder(2), adder(3), unbuildable()], 1):
        watched.put(f"specific/{number}/model.vgf", file)
    watched.serves("specific", 1, 2)
    choose(9)
    wait_until(lambda: "names [9]" in watched.problem("specific"))
    choose(4)
    wait_until(lambda: "specific/4/" in broken(watched.client).get("specific", ""))
    assert add(watched.client, "specific") == 2
    choose(3)
    watched.serves("specific", 3)
    wait_until(lambda: not watched.problem("specific"))
    assert "specific" not in broken(watched.client)


def test_other_settings_are_reported_once_for_each_content(watched):
    def reports():
        found = watched.events("ignoring settings of a model's configuration", "noisy")
        return [event["settings"] for event in found]

    text = b'name: "other" instance_group [{ count: 2 }] dynamic_batching { preserve_ordering: true }'
    watched.put("noisy/config.pbtxt", text)
    watched.put("noisy/1/model.vgf", adder(1))
    watched.serves("noisy", 1)
    watched.put("noisy/config.pbtxt", text)
    watched.put("noisy/2/model.vgf", adder(2))
    watched.serves("noisy", 1, 2)
    assert reports() == ["name, instance_group, dynamic_batching.preserve_ordering"]
    watched.put("noisy/config.pbtxt", text.replace(b"2", b"3"))
    wait_until(lambda: len(reports()) == 2)


def test_a_bad_configuration_is_reported_once_and_the_last_good_one_stays(watched, kserve):
    def in_effect():
        config = kserve.get_model_config("edited").config
        return config.max_batch_size, config.input[0].name

    def edit(text, problem):
        watched.put("edited/config.pbtxt", text)
        wait_until(lambda: problem in watched.problem("edited"))
        watched.pass_polls()
        assert sum(problem in event["error"] for event in watched.events(BAD_CONFIG, "edited")) == 1
        assert add(watched.client, "edited") == 1
        return in_effect()

    watched.put("edited/model.vgf", adder(1))
    config = edit(b'max_batch_size: 4 input { name: "w" dims: 5 }', "does not fit version 1: input 'w'")
    assert config == (4, "w")
    watched.put("edited/config.pbtxt", b'max_batch_size: 4 input { name: "x" dims: 4 }')
    wait_until(lambda: not watched.problem("edited"))
    assert (good := in_effect()) == (4, "x")
    assert edit(b"\nmax_batch_size: four", "edited/config.pbtxt: line 2: ") == good
    assert edit(b'input { name: "y" data_type: TYPE_BOOL }', "is TYPE_BOOL") == good
    assert edit(b" " * (5 << 20), "the limit is") == good
    shutil.rmtree(watched.folder / "edited")
    wait_until(lambda: not watched.problem("edited"))


def test_label_files(watched, kserve):
    def labels(version):
        x = np.array([9, 0, 0, 0], np.int32)
        inputs = [
            triton.InferInput(f"input_{i}", [4], "INT32").set_data_from_numpy(x >> 4 * i) for i in (0, 1)
        ]
        outputs = [triton.InferRequestedOutput(f"output_{i}", class_count=1) for i in (0, 1)]
        result = kserve.infer("labelled", inputs, version, outputs)
        return [b"".join(result.as_numpy(each.name()).item().split(b":")[2:]).decode() for each in outputs]

    def labels_are(*expected, version="1"):
        wait_until(lambda: labels(version) == list(expected), expected)

    def configure(path):
        watched.put("labelled/config.pbtxt", b'output { name: "output_1" label_filename: "%s" }' % path)

    watched.put("labelled/Labels.txt", b"a\r\nb\r\n")
    watched.put("labelled/2/labels.txt", b"two")
    for number in (1, 2):
        watched.put(f"labelled/{number}/model.vgf", sum_and_difference())
    watched.serves("labelled", 1, 2)
    labels_are("a", "a")
    labels_are("two", "two", version="2")
    configure(b"./labels.txt")
    labels_are("", "a")
    configure(b"classes")
    wait_until(lambda: "'classes' is not in the model's folder" in watched.problem("labelled"))
    watched.put("labelled/classes", b"c")
    labels_are("a", "c")
    watched.put("other/classes", b"elsewhere")
    configure(b"../other/classes")
    labels_are("a", "a")
    wait_until(lambda: "is not in the model's folder" in watched.problem("labelled"))


def test_an_overwritten_version_gets_a_warning_and_every_change_is_audited(watched):
    for value in (1, 1, 2):
        for path in ("over/1/model.vgf", "flat.vgf", "plain/model.vgf"):
            watched.put(path, adder(value))
            watched.gives(path.split("/")[0].removesuffix(".vgf"), value)
        watched.pass_polls()
    assert [len(watched.events(OVERWRITTEN, name)) for name in ("over", "flat", "plain")] == [1, 0, 0]
    shutil.rmtree(watched.folder / "over")
    watched.gives("over", "NOT_FOUND")
    audits = [each for each in watched.server.events("audit") if each.get("model") == "over:1"]
    assert [each["action"] for each in audits] == ["load", "replace", "unload"]
    assert {each["source"] for each in audits} == {str(watched.folder / "over/1/model.vgf")}


def test_a_slow_load_holds_up_no_other_change(watched):
    watched.put("leaving.vgf", adder(1))
    watched.gives("leaving", 1)
    with watched.server.faults.during("slow-build"):
        held = watched.server.faults.count("held-builds")
        watched.put("slow.vgf", adder(71))
        wait_until(lambda: watched.server.faults.count("held-builds") > held)
        watched.put("quick.vgf", b"not a model")
        (watched.folder / "leaving.vgf").unlink()
        watched.gives("leaving", "NOT_FOUND")
        wait_until(lambda: "quick" in broken(watched.client))
        watched.put("slow.vgf", adder(72))
        watched.pass_polls()
    watched.gives("slow", 72)


def test_an_emptied_or_vanished_folder_unloads_nothing_but_a_removal_does(tmp_path):
    def holds(problem, count):
        wait_until(lambda: problem in watched.state()["source"])
        watched.pass_polls()
        assert len(server.events(CANNOT_FOLLOW)) == count
        assert add(watched.client, "a") == 1

    def recovers(count):
        wait_until(lambda: not watched.state()["source"])
        assert len(server.events(RECOVERED)) == count

    with watching(tmp_path) as watched:
        server, folder, away = watched.server, watched.folder, tmp_path / "away"
        watched.pass_polls()
        assert len(server.events("the model folder has no models")) == 1
        assert (watched.state()["source"], server.health()) == ("", "SERVING")

        watched.put("a.vgf", adder(1))
        watched.gives("a", 1)
        folder.rename(away)
        holds("No such file", 1)
        folder.mkdir()
        holds("is it still mounted?", 2)
        away.replace(folder)
        recovers(1)

        # Both go at one instant, from a folder that stays.
        for name in "ab":
            watched.put(f".data/{name}/model.vgf", adder(1))
        (folder / "b").symlink_to(".data/b")
        (folder / "a").symlink_to(".data/a")
        (folder / "a.vgf").unlink()
        watched.gives("b", 1)
        watched.pass_polls()
        (folder / ".data").rename(away)
        holds("is it still mounted?", 3)
        assert not server.events(UNLOADING)
        watched.put("EMPTY", b"")
        recovers(2)
        watched.gives("a", "NOT_FOUND")

        (folder / "EMPTY").unlink()
        watched.put("last.vgf", adder(2))
        watched.gives("last", 2)
        (folder / "last.vgf").unlink()
        watched.gives("last", "NOT_FOUND")
        assert [event["model"] for event in server.events(UNLOADING)] == ["a:1", "b:1", "last:1"]
        assert {event["level"] for event in server.events(UNLOADING)} == {"warning"}


def test_strict_versions_refuses_an_overwritten_version_and_another_signature(tmp_path):
    with watching(tmp_path, "--strict-versions") as strict:
        for value in (1, 2):
            strict.put("m/1/model.vgf", adder(value))
            strict.gives("m", 1)
            strict.put("flat.vgf", adder(value))
            strict.gives("flat", value)
        assert "overwritten" in wait_until(lambda: broken(strict.client).get("m"))
        assert add(strict.client, "m") == 1
        strict.put("m/1/model.vgf", adder(1))
        wait_until(lambda: not broken(strict.client))

        strict.put("m/config.pbtxt", b"version_policy { latest { num_versions: 1 } }")
        strict.put("m/2/model.vgf", adder(2, (5,)))
        assert "--strict-versions" in wait_until(lambda: broken(strict.client).get("m"))
    with watching(tmp_path, "--strict-versions") as restarted:
        assert add(restarted.client, "m") == 1
        shutil.rmtree(restarted.folder / "m/1")
        restarted.serves("m", 2)


def test_a_pin_and_a_rollback_reach_versions_that_the_policy_leaves_out(tmp_path):
    with watching(tmp_path) as watched:
        watched.put("m/config.pbtxt", b"version_policy { latest { num_versions: 1 } }")
        for number, file in ((4, adder(4)), (3, unbuildable()), (2, adder(2)), (1, adder(1))):
            watched.put(f"m/{number}/model.vgf", file)
        watched.serves("m", 4)
        assert watched.client.rollback_model("m").version == add(watched.client, "m") == 2
        watched.put("m/5/model.vgf", adder(5))
        watched.serves("m", 2, 5)
        assert watched.client.pin_model("m:1").version == 1
        watched.serves("m", 1, 5)
        with refused("NOT_FOUND", "m/3/model.vgf.*cannot be built"):
            watched.client.pin_model("m:3")
        wait_until(lambda: watched.server.metric("vgf_cache_models") == 2)
    with watching(tmp_path) as restarted:
        assert add(restarted.client, "m") == 1
        assert restarted.client.unpin_model("m").version == 5
        restarted.serves("m", 5)
        restarted.client.pin_model("m:2")
        shutil.rmtree(restarted.folder / "m")
        restarted.gives("m", "NOT_FOUND")
        with refused("NOT_FOUND", "its pin is cleared"):
            restarted.client.unpin_model("m")


@pytest.mark.parametrize("file", ["m/config.pbtxt", "m/1/model.onnx"])
def test_a_repository_of_other_formats_is_broken(tmp_path, file):
    with watching(tmp_path) as watched:
        watched.put(file, b"")
        wait_until(lambda: watched.server.health() == "NOT_SERVING")
        assert "model.pte" in broken(watched.client)["m"]
        with refused("NOT_FOUND", "export the model"):
            add(watched.client, "m")
        watched.put("m/1/model.vgf", adder(1))
        wait_until(lambda: watched.server.health() == "SERVING" and not broken(watched.client))


def test_a_version_that_does_not_fit_keeps_the_names_and_a_load_keeps_the_labels(watched):
    def best(client):
        x = triton.InferInput("x", [8], "INT32").set_data_from_numpy(np.arange(8, 0, -1, dtype=np.int32))
        output = triton.InferRequestedOutput("y", class_count=1)
        return client.infer("misfit", [x], outputs=[output]).as_numpy("y").tolist()

    watched.put("misfit/config.pbtxt", b'input { name: "x" dims: 4 } output { name: "y" dims: 4 }')
    watched.put("misfit/labels.txt", b"first\n")
    watched.put("misfit/1/model.vgf", adder(1, (8,)))
    wait_until(lambda: "dims [4]" in broken(watched.client).get("misfit", ""))
    assert watched.server.metric("vgf_broken_models") >= 1
    with pytest.warns(VgfWarning, match="does not fit version 1"):
        watched.client.load_model("misfit")
    with triton.InferenceServerClient(watched.server.address) as client:
        assert best(client) == [b"9:0:first"]
        client.load_model(
            "misfit", config=json.dumps(client.get_model_config("misfit", as_json=True)["config"])
        )
        assert best(client) == [b"9:0:first"]
