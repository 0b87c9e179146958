import pytest
import tritonclient.grpc as triton

from tests.support import toys
from tests.support.server import running_server
from vgfclient import Client


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    with running_server(tmp_path_factory.mktemp("kserve"), "--shared-memory") as server:
        with Client(server.address) as client:
            client.upload(toys.absolute(), name="abs")
            client.upload(toys.sum_and_difference(), name="pair")
        yield server


@pytest.fixture
def client(server):
    """Triton's own client, unmodified."""
    with triton.InferenceServerClient(server.address) as client:
        yield client
