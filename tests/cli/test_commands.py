"""upload, models, delete, run, bench and demo."""

import json
import os
import socket
import subprocess
import sys

import numpy as np
import pytest

from tests.support import toys
from tests.support.link import Link
from tests.support.models import EMPTY_GLSL
from vgfserve.cli import main
from vgfserve.vgf import VgfBuilder


def test_upload_list_and_delete(cli, tmp_path):
    (tmp_path / "[bold].vgf").write_bytes(toys.absolute((11,)))
    first = cli("upload [bold].vgf --json")
    assert (first["name"], first["version"], first["sent_bytes"]) == ("[bold]", 1, first["size_bytes"])
    assert first["inputs"] == [{"name": "input_0", "dtype": "int32", "shape": [11], "quantization": None}]
    assert "none were sent" in cli("upload [bold].vgf --name other")
    assert "[bold]:1" in cli("models")
    assert first["digest"] in cli("models other")
    cli("delete other")
    assert "other" not in [model["name"] for model in cli("models --json")]


def test_a_tensors_name_cannot_drive_the_terminal(cli, tmp_path):
    builder = VgfBuilder()
    x, y = builder.input("x", np.int32, [4]), builder.output("y\x1b[2J", np.int32, [4])
    builder.shader("empty", EMPTY_GLSL, inputs=[x], outputs=[y], dispatch=[1])
    (tmp_path / "escape.vgf").write_bytes(builder.to_bytes())
    for line in ("upload escape.vgf", "run escape a.npy"):
        assert r"y\x1b[2J" in cli(line)


def test_upload_draws_a_progress_bar_on_a_terminal(server, tmp_path):
    (tmp_path / "drawn.vgf").write_bytes(toys.absolute((12,)))
    command = [
        sys.executable,
        "-m",
        "vgfserve.cli",
        "upload",
        "drawn.vgf",
        "--json",
        "--server",
        server.address,
    ]
    environment = os.environ | {"FORCE_COLOR": "1", "TERM": "xterm"}
    result = subprocess.run(
        command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=True
    )
    assert "Compiling" in result.stderr
    assert json.loads(result.stdout)["name"] == "drawn"


def test_run_shows_and_saves_outputs(cli):
    assert "6 7 8 9" in cli("run pair.vgf a.npy b.npy")
    assert cli("run pair.vgf a.npy input_0=b.npy --json")["outputs"]["output_1"]["values"] == [-4, -5, -6, -7]
    cli("run pair.vgf a.npy b.npy -o both.npz")
    assert {name: array[0] for name, array in np.load("both.npz").items()} == {"output_0": 6, "output_1": 4}
    cli("run pair.vgf a.npy b.npy --only output_1 -o one.npy")
    assert np.load("one.npy").tolist() == [4, 5, 6, 7]


def test_run_binds_modules_and_pushes_constants(cli, tmp_path):
    (tmp_path / "scale.vgf").write_bytes(toys.scale_placeholder())
    (tmp_path / "scale.comp").write_bytes(toys.SCALE_SHADER)
    np.save("x.npy", np.float32([1, 2, np.inf, np.nan]))
    line = "scale.vgf x.npy --module scale=scale.comp --json --push-constants"
    assert cli(f"run {line} scale=00000040")["outputs"]["y"]["values"] == [2, 4, "inf", "nan"]
    assert cli(f"bench {line} 0=00000040 --duration 0.01", remote=False)["runs"]


def test_a_list_of_servers_and_an_endless_timeout_as_people_type_them(cli, server, monkeypatch):
    line = ["run", "pair.vgf", "a.npy", "b.npy", "--only", "output_0", "--only", "output_0", "-o", "sum.npy"]
    servers = f"{server.address}, {server.address},"
    monkeypatch.setattr(sys, "argv", ["vgf-serve", *line, "--timeout", "inf", "--server", servers])
    with pytest.raises(SystemExit, match=r"^0$"):
        main()
    assert np.load("sum.npy").tolist() == [6, 7, 8, 9]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("upload missing.vgf", "missing.vgf: No such file"),
        ("upload a.npy", "not a VGF"),
        ("models nothing", "NOT_FOUND"),
        ("run pair.vgf a.npy", "input_1"),
        ("run pair.vgf a.npy b.npy -o out.npy", "--only"),
        ("run pair.vgf a.npy b.npy --push-constants 0=xyz", "hexadecimal"),
        ("models --token clé", "printable ASCII"),
        ("upload pair.vgf --name \udcff", "as utf-8"),
        ("models --tls-cert a.npy", "go together"),
        ("models --tls-ca a.npy", "a.npy must be PEM"),
        ("models --server 127.0.0.1:1,127.0.0.1", "expected HOST:PORT"),
        ("bench pair.vgf --device cpu", "not for a server"),
    ],
)
def test_a_mistake_is_one_line(cli, line, message):
    error = cli(line, fails=True)
    assert message in error
    assert "\n" not in error


def test_a_missing_server_is_named(cli):
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{bound.getsockname()[1]}"
        assert f"no server is available at {address}" in cli(f"models --server {address}", fails=True)


def test_a_command_waits_for_a_server_that_is_still_starting(cli, server):
    with Link(server.address, down_seconds=1.5) as link:
        assert cli(f"models --json --server {link.address}") == cli("models --json")


def test_bench_times_a_file(cli):
    report = cli("bench pair.vgf --batch 4 --duration 0.05 --profile --json", remote=False)
    assert report["batch"] == 4
    assert report["dispatches"] == len(report["kernels"]) == sum(report["paths"].values()) > 0
    assert 0 < report["engine_ms"]["min"] <= report["engine_ms"]["p50"] <= report["engine_ms"]["max"]
    assert "Submit to fence" in cli("bench pair.vgf a.npy b.npy --duration 0.05 --profile", remote=False)


def test_bench_loads_a_server(cli):
    report = cli("bench pair.vgf --batch 2 --concurrency 3 --in-flight 2 --processes 2 --duration 1 --json")
    assert (report["processes"], report["errors"]) == (2, {})
    assert report["rows_per_second"] == 2 * report["requests"] > 0
    assert "none failed" in cli("bench pair.vgf --duration 0.5")


def test_client_commands_do_not_import_vulkan(server):
    command = [sys.executable, "-X", "importtime", "-m", "vgfserve.cli"]
    for arguments in (["--help"], ["models", "--server", server.address]):
        result = subprocess.run([*command, *arguments], capture_output=True, text=True, check=True)
        imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
        assert "typer" in imported
        assert "vulkan" not in imported


def test_the_demo_is_exact_whatever_the_terminal_and_settings(tmp_path):
    environment = os.environ | {"PYTHONIOENCODING": "ascii", "VGF_SERVE_UPLOADS": "none"}
    command = [sys.executable, "-m", "vgfserve.cli", "demo"]
    output = subprocess.check_output(command, text=True, cwd=tmp_path, env=environment)
    assert "100 of 100 results equal" in output
    assert list(tmp_path.iterdir()) == []
