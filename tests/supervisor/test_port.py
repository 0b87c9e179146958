import socket

import pytest

from tests.support.server import PATIENCE, Server
from vgfserve.errors import PreconditionError
from vgfserve.protocol.listener import Address
from vgfserve.supervisor.port import reserved


@pytest.mark.parametrize("second", ["127.0.0.1", "localhost", "::ffff:127.0.0.1", "0.0.0.0", "::"])
def test_a_port_is_ours_even_while_nothing_listens(second):
    """Nothing here listens, so a wildcard opens no port to the network."""
    with reserved(Address("127.0.0.1", 0)) as address:
        assert address.port
        with pytest.raises(PreconditionError, match="in use"), reserved(address._replace(host=second)):
            pass
    with reserved(address) as again:
        assert again == address


def test_another_address_may_have_the_same_port():
    with reserved(Address("127.0.0.1", 0)) as first, reserved(first._replace(host="127.0.0.2")) as second:
        assert first.port == second.port


def test_a_port_that_another_program_would_share_is_refused():
    with (
        socket.create_server(("127.0.0.1", 0), reuse_port=True) as other,
        pytest.raises(PreconditionError, match="in use"),
        reserved(Address(*other.getsockname())),
    ):
        pass


def test_a_second_server_does_not_join_the_front_ends(stand_in, tmp_path):
    second = Server(tmp_path, ["--listen", stand_in.address, "--front-ends", 2])
    assert second.process.wait(PATIENCE) == 1
    assert "in use" in second.log()
