"""The release's commands against today's server, and today's against the release's."""

import json

import numpy as np
import pytest

from tests.released.installation import MANAGE_TOKEN
from tests.support.programs import load_case
from tests.support.toys import SCALE_SHADER, scale_placeholder


@pytest.mark.parametrize(("side", "other"), [("release", "todays_server"), ("today", "released_server")])
def test_a_models_whole_life(request, side, other, tmp_path):
    installation, server = request.getfixturevalue(side), request.getfixturevalue(other)

    def command(*arguments, status=0):
        remote = "--server", server.address, "--token", MANAGE_TOKEN
        result = installation.python(installation.program, *arguments, *remote)
        assert result.returncode == status, result.stderr
        return json.loads(result.stdout) if "--json" in arguments else result

    file, shader, x = tmp_path / "scaler.vgf", tmp_path / "scale.comp", tmp_path / "x.npy"
    file.write_bytes(scale_placeholder())
    shader.write_bytes(SCALE_SHADER + b"// so that the server lacks it\n")
    np.save(x, np.float32([1, 2, 3, 4]))
    doubling = "--push-constants", f"scale={np.float32(2).tobytes().hex()}"

    model = command("upload", file, "--module", f"scale={shader}", "--json")
    assert (model["name"], model["version"]) == ("scaler", 1)
    assert model.pop("sent_bytes") >= shader.stat().st_size
    assert model in command("models", "--json")
    answer = command("run", "scaler", x, *doubling, "--json")
    assert answer["outputs"] == {"y": {"dtype": "float32", "shape": [4], "values": [2, 4, 6, 8]}}
    report = command("bench", "scaler", *doubling, "--duration", 0.2, "--json")
    assert (report["model"], report["errors"]) == ("scaler:1", {})
    command("delete", "scaler:1")
    assert command("models", "scaler", status=1).stderr.startswith("error: there is no model")


@pytest.mark.parametrize("options", [(), ("--json",)], ids=["tables", "json"])
def test_inspect_still_shows_all_that_it_did_of_a_program(release, today, tmp_path, options):
    (file := tmp_path / "model.pte").write_bytes(load_case("programs", "reordered").program)
    old, new = (each.python(each.program, "inspect", file, *options) for each in (release, today))
    assert (old.returncode, new.returncode) == (0, 0)
    if options:
        assert json.loads(old.stdout).items() <= json.loads(new.stdout).items()
    else:
        assert new.stdout.endswith(old.stdout)


def test_method_says_that_the_released_server_is_too_old(today, released_server):
    remote = "--server", released_server.address, "--token", MANAGE_TOKEN
    result = today.python(today.program, "run", "sums", "--method", "forward", *remote)
    assert (result.returncode, "too old for --method" in result.stderr) == (1, True)
