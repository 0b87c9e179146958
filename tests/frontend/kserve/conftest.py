import pytest
import tritonclient.grpc as triton

from tests.support.stand_in import running_stand_in
from tests.support.stand_in_models import (
    absolute,
    sum_and_difference,
)
from vgfclient import Client


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    with running_stand_in(tmp_path_factory.mktemp("kserve"), "--shared-memory") as server:
        with Client(server.address) as client:
            client.upload(absolute(), name="abs")
            client.upload(sum_and_difference(), name="pair")
        yield server


@pytest.fixture
def client(server):
    """Triton's own client, unmodified."""
    with triton.InferenceServerClient(server.address) as client:
        yield client
