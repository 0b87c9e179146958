import pytest
import tritonclient.grpc as triton

from tests.support.stand_in import running_stand_in
from tests.support.stand_in_models import (
    absolute,
    sum_and_difference,
)
from tests.support.triton import TRANSPORTS, Triton
from vgfclient import Client


@pytest.fixture(scope="package")
def server(tmp_path_factory):
    options = "--shared-memory", "--http-listen", "127.0.0.1:0", "--max-json-bytes", "8MiB"
    with running_stand_in(tmp_path_factory.mktemp("kserve"), *options) as server:
        with Client(server.address) as client:
            client.upload(absolute(), name="abs")
            client.upload(sum_and_difference(), name="pair")
        yield server
        assert "Traceback" not in server.log()


@pytest.fixture(params=TRANSPORTS)
def either(request, server):
    """Triton's own client for each transport in turn."""
    with Triton(server, request.param) as client:
        yield client


@pytest.fixture
def client(server):
    """Triton's own client, unmodified."""
    with triton.InferenceServerClient(server.address) as client:
        yield client
