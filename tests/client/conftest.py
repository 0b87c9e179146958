import pytest

from tests.support import toys
from tests.support.server import running_server
from vgfclient import Client


@pytest.fixture(scope="package")
def server(tmp_path_factory):
    """Serves `toys.absolute()` as "abs"."""
    with running_server(tmp_path_factory.mktemp("client")) as server:
        with Client(server.address) as client:
            client.upload(toys.absolute(), name="abs")
        yield server
