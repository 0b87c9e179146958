"""The policy on uploads, with real shaders."""

import pytest
import tritonclient.grpc as triton
from tritonclient.utils import InferenceServerException

from tests.support import toys
from tests.support.served import add, adder, shader
from tests.support.server import running_server
from tests.support.streams import refused
from vgfclient import InlineModel


@pytest.fixture
def graphs_only(tmp_path):
    with running_server(tmp_path, "--uploads", "graphs") as server:
        yield server


def test_shaders_are_refused_however_they_come(graphs_only):
    modules = {"scale": toys.SCALE_SHADER}
    with graphs_only.client() as client:
        assert client.server_info().uploads == "graphs"
        assert add(client, InlineModel(adder(1))) == 1
        for attempt in (
            lambda: client.upload(shader("y[i] = x[i];")),
            lambda: client.upload(toys.scale_placeholder(), modules=modules),
            lambda: add(client, InlineModel(shader("y[i] = x[i];"))),
            lambda: add(client, InlineModel(toys.scale_placeholder(), modules=modules)),
        ):
            with refused("PERMISSION_DENIED", "--uploads graphs"):
                attempt()
    with (
        triton.InferenceServerClient(graphs_only.address) as client,
        pytest.raises(InferenceServerException, match="--uploads graphs"),
    ):
        files = {"file:1/model.vgf": shader("y[i] = x[i];")}
        client.load_model("m", config="{}", files=files)


def test_with_no_uploads_the_operators_own_shaders_still_run(tmp_path):
    (tmp_path / "models").mkdir()
    (tmp_path / "models" / "own.vgf").write_bytes(shader("y[i] = x[i] + 5;"))
    options = ("--uploads", "none", "--models", tmp_path / "models")
    with running_server(tmp_path, *options) as server, server.client() as client:
        assert add(client, "own") == 5
        assert server.health() == "SERVING"
        for attempt in (lambda: client.upload(adder(1)), lambda: add(client, InlineModel(adder(1)))):
            with refused("PERMISSION_DENIED", "--uploads none"):
                attempt()
