"""Tokens, roles, TLS and the policy on uploads."""

import grpc
import pytest
import tritonclient.grpc as triton
from tritonclient.utils import InferenceServerException

from tests.support.certificates import certify
from tests.support.served import add
from tests.support.server import PATIENCE, Server
from tests.support.stand_in import StandInFaults, running_stand_in
from tests.support.stand_in_models import (
    adder,
    scale_placeholder,
    shader_adder,
)
from tests.support.streams import refused
from tests.support.triton import fetch
from vgfclient import InlineModel, Tls
from vgfclient._generated import workload_service_pb2 as pb
from vgfserve.frontend.http.routes import ROUTES, find_route
from vgfserve.frontend.kserve import POOL
from vgfserve.protocol.listener import Address

METHODS = [
    f"/{service.full_name}/{method.name}"
    for service in (
        pb.DESCRIPTOR.services_by_name["WorkloadService"],
        POOL.FindServiceByName("inference.GRPCInferenceService"),
    )
    for method in service.methods
]
OPEN = {"ServerLive", "ServerReady"}
MANAGING = {"UploadModel", "DeleteModel", "RepositoryModelLoad", "RepositoryModelUnload"}
MANAGING |= {"LoadModel", "UnloadModel", "PinModel", "RollbackModel", "ProfileModel"}

# The server is told that its address is not loopback, so that no test opens a port to the network.
BEYOND_LOOPBACK = "from vgfserve.protocol.listener import Address; Address.is_loopback = False"
ONLY_HTTP_BEYOND_LOOPBACK = BEYOND_LOOPBACK.replace(
    "False", "property(lambda self: self.host == '127.0.0.1')"
)


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("guarded")
    (folder / "tokens").write_bytes(b"\xef\xbb\xbfrunner\r\n\r\nother-runner \r\n")
    with running_stand_in(
        folder,
        *("--run-token-file", folder / "tokens", "--log-level", "DEBUG", "--http-listen", "127.0.0.1:0"),
        prelude=BEYOND_LOOPBACK,
        environment={"VGF_SERVE_MANAGE_TOKEN": "manager"},
    ) as server:
        yield server


def refusals(server, header):
    """The methods that refuse an empty request for lack of access, and the codes that they do it with."""
    codes = {}
    with grpc.insecure_channel(server.address) as channel:
        for method in METHODS:
            metadata = [("authorization", header)] if header else []
            code = channel.stream_stream(method)(iter([b""]), timeout=PATIENCE, metadata=metadata)
            try:
                list(code)
            except grpc.RpcError as error:
                if error.code().name in ("UNAUTHENTICATED", "PERMISSION_DENIED"):
                    codes[method.rpartition("/")[2]] = error.code().name
    return codes


@pytest.mark.parametrize("header", [None, "Bearer wrong", "Bearer ", "Basic manager", "manager"])
def test_without_a_token_only_health_answers(guarded, header):
    names = {method.rpartition("/")[2] for method in METHODS}
    assert refusals(guarded, header) == dict.fromkeys(names - OPEN, "UNAUTHENTICATED")
    assert guarded.health() == "SERVING"


def test_each_role_may_call_what_it_should(guarded):
    for header in ("Bearer runner", "bearer other-runner"):
        assert refusals(guarded, header) == dict.fromkeys(MANAGING, "PERMISSION_DENIED")
    assert refusals(guarded, "Bearer manager") == {}


HTTP_ROUTES = {
    "GET /v2/health/live": None,
    "GET /v2/health/ready": None,
    "GET /v2": "runner",
    "GET /v2/models/stats": "runner",
    "GET /v2/models/m": "runner",
    "GET /v2/models/m/versions/1/ready": "runner",
    "GET /v2/models/m/config": "runner",
    "GET /v2/models/m/stats": "runner",
    "POST /v2/models/m/infer": "runner",
    "POST /v2/repository/index": "runner",
    "POST /v2/repository/models/m/load": "manager",
    "POST /v2/repository/models/m/unload": "manager",
    "GET /v2/systemsharedmemory/status": "runner",
    "POST /v2/systemsharedmemory/region/r/register": "runner",
    "POST /v2/systemsharedmemory/unregister": "runner",
    "POST /v2/cudasharedmemory/unregister": "runner",
}


def test_each_http_route_has_its_test_of_access():
    assert sorted(find_route(*each.split())[0] for each in HTTP_ROUTES) == sorted(
        each.call for each in ROUTES
    )


@pytest.mark.parametrize(("route", "least"), [*HTTP_ROUTES.items(), ("GET /unknown", "runner")])
def test_an_http_route_needs_its_role(guarded, route, least):
    def refusal(token):
        method, path = route.split()
        answer = fetch(guarded, path, None, {"Authorization": f"Bearer {token}"} if token else {}, method)
        assert answer.status < 500
        assert (answer.headers["WWW-Authenticate"] == "Bearer") is (answer.status == 401)
        return answer.status if answer.status in (401, 403) else None

    expected = {None: [None] * 4, "runner": [401, 401, None, None], "manager": [401, 401, 403, None]}[least]
    assert list(map(refusal, [None, "wrong", "runner", "manager"])) == expected


def test_an_inline_model_is_an_upload(guarded):
    with guarded.client(token="manager") as manager, guarded.client(token="runner") as runner:
        assert add(manager, InlineModel(adder(1))) == 1
        assert add(runner, manager.upload(adder(1))) == 1
        with refused("PERMISSION_DENIED", "manage role"):
            add(runner, InlineModel(adder(1)))
    assert "manager" not in guarded.log()
    assert "runner" not in guarded.log()


def test_beyond_loopback_shaders_are_refused_however_they_come(guarded):
    modules = {"scale": b"code"}
    with guarded.client(token="manager") as client:
        assert client.server_info().uploads == "graphs"
        for attempt in (
            lambda: client.upload(shader_adder(0)),
            lambda: client.upload(scale_placeholder(), modules=modules),
            lambda: add(client, InlineModel(shader_adder(0))),
            lambda: add(client, InlineModel(scale_placeholder(), modules=modules)),
        ):
            with refused("PERMISSION_DENIED", "--uploads graphs"):
                attempt()
    with (
        triton.InferenceServerClient(guarded.address) as client,
        pytest.raises(InferenceServerException, match="--uploads graphs"),
    ):
        files = {"file:1/model.vgf": shader_adder(0)}
        client.load_model("m", {"authorization": "Bearer manager"}, config="{}", files=files)


def test_with_no_uploads_the_operators_own_shaders_still_run(tmp_path):
    (tmp_path / "models").mkdir()
    (tmp_path / "models" / "own.vgf").write_bytes(shader_adder(5))
    options = ("--allow-unauthenticated", "--uploads", "none", "--models", tmp_path / "models")
    with running_stand_in(tmp_path, *options, prelude=BEYOND_LOOPBACK) as server, server.client() as client:
        assert add(client, "own") == 5
        assert server.health() == "SERVING"
        for attempt in (lambda: client.upload(adder(1)), lambda: add(client, InlineModel(adder(1)))):
            with refused("PERMISSION_DENIED", "--uploads none"):
                attempt()


@pytest.mark.parametrize("mutual", [False, True])
def test_tls(tmp_path, mutual):
    authority, stranger = certify(tmp_path, "authority"), certify(tmp_path, "stranger")
    own, friend = certify(tmp_path, "server", authority), certify(tmp_path, "friend", authority)
    ca = authority["certificate"]
    for file in (ca, *own.values(), *friend.values()) if mutual else ():  # as Windows saves them
        file.write_text(file.read_text(), encoding="utf-8-sig", newline="\r\n")
    options = ["--tls-cert", own["certificate"], "--tls-key", own["key"]]
    options += ["--tls-client-ca", ca] if mutual else ["--allow-unauthenticated"]
    with running_stand_in(tmp_path, *options, prelude=BEYOND_LOOPBACK) as server:
        with server.client(tls=Tls(ca=ca, **friend) if mutual else Tls(ca=ca)) as client:
            assert client.list_models() == []
        for tls in (None, Tls(ca=ca), Tls(ca=ca, **stranger)) if mutual else (None,):
            with server.client(tls=tls, reconnect_timeout=0) as client, refused("UNAVAILABLE"):
                client.list_models()


def test_unsafe_or_wrong_options_stop_the_server_with_one_line(tmp_path, stand_in):
    (tmp_path / "empty").write_text("\n")
    empty = tmp_path / "empty"
    for arguments, prelude, message in (
        ((), BEYOND_LOOPBACK, "--allow-unauthenticated"),
        (("--manage-token-file", empty), "", "holds at least one"),
        (("--tls-cert", empty, "--tls-key", empty), "", "must be PEM"),
        (("--listen", stand_in.address), "", "in use"),
        (("--http-listen", stand_in.address), "", "in use"),
        (("--http-listen", "127.0.0.2:0"), ONLY_HTTP_BEYOND_LOOPBACK, "127.0.0.2:0 is beyond loopback"),
        (("--store", stand_in.store, "--models", stand_in.store / "models"), "", "belongs to the store"),
    ):
        server = Server(tmp_path, arguments, f"{StandInFaults(tmp_path).prelude}\n{prelude}")
        try:
            assert server.process.wait(PATIENCE) == 1
        finally:
            server.kill()
        assert message in server.log().splitlines()[-1]
        assert "Traceback" not in server.log()


@pytest.mark.parametrize(
    ("text", "is_loopback"),
    [
        ("127.0.0.1:1", True),
        ("[::1]:1", True),
        ("LocalHost:1", True),
        ("0.0.0.0:1", False),
        ("[::]:1", False),
        ("127.0.0.1.example:1", False),
    ],
)
def test_what_counts_as_loopback(text, is_loopback):
    assert Address.parse(text).is_loopback is is_loopback
