"""The precision level, from the server's options to the compiler and back out in the metadata."""

import subprocess
import sys

import pytest
import tritonclient.grpc as triton

from tests.support.children import in_children
from tests.support.devices import missing
from tests.support.served import add, adder
from tests.support.server import PATIENCE, running_server
from vgfserve.gpu.instance import find_emulation_layers

_NOTE_LEVELS = """
import logging
from vgfserve.runtime._build import variants
def noting(module, shapes, target, options, *rest, real=variants.compile_graph):
    logging.getLogger("vgfserve").info("compiling", extra={"level_asked": options.precision})
    return real(module, shapes, target, options, *rest)
variants.compile_graph = noting
"""


@pytest.mark.parametrize(
    ("arguments", "variable", "level"), [(["--precision", "Strict"], "fast", "strict"), ([], "FAST", "fast")]
)
def test_the_level_reaches_the_compiler_and_every_description(tmp_path, arguments, variable, level):
    environment = {"VGF_SERVE_PRECISION": variable}
    with (
        running_server(
            tmp_path, *arguments, prelude=in_children("engine", _NOTE_LEVELS), environment=environment
        ) as server,
        server.client() as client,
        triton.InferenceServerClient(server.address) as kserve,
    ):
        uploaded = client.upload(adder(3), name="plus3")
        assert add(client, "plus3", 4) == 7
        assert {event["level_asked"] for event in server.events("compiling")} == {level}
        described = [uploaded, client.get_model("plus3"), *client.list_models(), client.server_info()]
        assert [each.precision for each in described] == [level] * 4
        assert kserve.get_model_config("plus3").config.parameters["precision"].string_value == level
        assert server.events("listening")[0]["precision"] == level


def test_a_server_on_data_graphs_promises_no_level(tmp_path):
    if not find_emulation_layers():
        missing("vgf-serve[emulation]")
    command = [
        sys.executable,
        "-m",
        "vgfserve.cli",
        "serve",
        "--backend",
        "data-graph",
        "--precision",
        "strict",
    ]
    command += ["--listen", "127.0.0.1:0", "--metrics-listen", "off"]
    command += ["--store", tmp_path / "store", "--cache-dir", tmp_path / "cache"]
    refused = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, check=False)
    assert refused.returncode == 1
    assert "error: strict precision needs the compute back end" in refused.stderr
    with running_server(tmp_path, "--backend", "data-graph") as server, server.client() as client:
        assert client.server_info().precision == ""
