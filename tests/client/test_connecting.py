"""Web proxies, and TLS on one side only."""

import asyncio
import http.server
import socket
import socketserver
import threading
from contextlib import contextmanager

import pytest

from tests.frontend.test_access import certify
from tests.support.stand_in import running_stand_in
from tests.support.streams import refused
from vgfclient import AsyncClient, Client, Tls
from vgfclient._proxies import proxy_options


@contextmanager
def listening(handler):
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()


@pytest.fixture(params=["http_proxy", "https_proxy", "grpc_proxy"])
def asked_of_proxy(request, monkeypatch):
    """The targets that a proxy, which refuses them all, was asked for."""
    asked = []

    class Refuser(http.server.BaseHTTPRequestHandler):
        def do_CONNECT(self):
            asked.append(self.path)
            self.send_error(403)

    for name in ("http_proxy", "https_proxy", "grpc_proxy", "no_proxy", "no_grpc_proxy"):
        monkeypatch.delenv(name, raising=False)
    with listening(Refuser) as address:
        monkeypatch.setenv(request.param, f"http://{address}")
        yield asked


def test_loopback_is_reached_directly_and_other_targets_through_the_proxy(server, asked_of_proxy):
    address, port = server.address, server.address.rpartition(":")[2]
    for target in (address, f"localhost:{port}", f"dns:///{address}", f"ipv4:{address}", [address, address]):
        with Client(target, reconnect_timeout=0) as client:
            assert client.get_model("abs").name == "abs"

    async def name():
        async with AsyncClient(address, reconnect_timeout=0) as client:
            return (await client.get_model("abs")).name

    assert (asyncio.run(name()), asked_of_proxy) == ("abs", [])
    with Client("models.invalid:50051", reconnect_timeout=0) as client, refused("UNAVAILABLE"):
        client.list_models()
    assert set(asked_of_proxy) == {"models.invalid:50051"}


def test_which_targets_are_local():
    local = [
        "LocalHost",
        "localhost.:1",
        "127.9.0.1:1",
        "[::1]:1",
        "::1",
        "ipv6:[::1]:1,[::1]:2",
        "0.0.0.0:1",
    ]
    local += ["dns:localhost:1", "dns://127.0.0.1:53/localhost:1", "[::ffff:127.0.0.1]:1", "a.localhost:1"]
    remote = ["localhost.invalid:1", "127.0.0.1.invalid:1", "192.0.2.1:1", "ipv4:127.0.0.1:1,192.0.2.1:1"]
    remote += ["dns://127.0.0.1:53/models.invalid:1", "[2001:db8::1]:1", ""]
    assert [target for target in local + remote if proxy_options(target)] == local


def test_plain_text_to_a_tls_port_says_so(tmp_path):
    own = certify(tmp_path, "server")
    files = "--tls-cert", own["certificate"], "--tls-key", own["key"], "--tls-client-ca", own["certificate"]
    told = r"^the server speaks TLS.*`tls=.*--tls"
    with running_stand_in(tmp_path, *files) as server:
        with server.client(reconnect_timeout=0) as client:
            for attempt in (client.list_models, lambda: list(client.stream("m", [{}]))):
                with refused("UNAVAILABLE", told):
                    attempt()

        async def run():
            async with AsyncClient(server.address, reconnect_timeout=0) as client:
                await client.run("m", {})

        with refused("UNAVAILABLE", told):
            asyncio.run(run())
        uncertified = server.client(tls=Tls(ca=own["certificate"]), reconnect_timeout=0)
        with uncertified, refused("UNAVAILABLE", "^(?!the server speaks)"):
            uncertified.list_models()


def test_tls_to_a_plain_port_says_so(server):
    told = r"^the server speaks plain text.*`tls=.*--tls"
    with server.client(tls=Tls(), reconnect_timeout=0) as client, refused("UNAVAILABLE", told):
        client.list_models()


@pytest.mark.parametrize("tls", [None, Tls()])
def test_a_server_that_is_down_is_not_taken_for_a_mismatch(tls):
    with socket.socket() as shut, listening(socketserver.BaseRequestHandler) as hanging_up:
        shut.bind(("127.0.0.1", 0))
        for address in (f"127.0.0.1:{shut.getsockname()[1]}", hanging_up):
            with Client(address, tls=tls, reconnect_timeout=0) as client, refused("UNAVAILABLE") as caught:
                client.list_models()
            assert "speaks" not in str(caught.value)
