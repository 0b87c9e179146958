"""Certificates and tokens that change under a running server, TLS over HTTP, and the audit log."""

import hashlib
import os
import signal
import ssl
from threading import Thread

from tests.support.certificates import certify
from tests.support.served import add
from tests.support.server import wait_until
from tests.support.stand_in import running_stand_in
from tests.support.stand_in_models import adder
from tests.support.streams import refused
from tests.support.triton import fetch
from vgfclient import InlineModel, Tls

OPTIONS = "--http-listen", "127.0.0.1:0", "--poll-seconds", 0.02
CANNOT_RELOAD = "cannot reload the credentials; the old ones go on"


def audits(server, action):
    return [event for event in server.events("audit") if event["action"] == action]


def status(server, token):
    return fetch(server, "/v2", headers={"Authorization": f"Bearer {token}"}).status


def test_a_token_file_reloads_and_a_broken_one_changes_nothing(tmp_path):
    (tokens := tmp_path / "tokens").write_text("old\n")
    os.mkfifo(pipe := tmp_path / "pipe")
    Thread(target=pipe.write_text, args=["manager"], daemon=True).start()
    options = *OPTIONS, "--run-token-file", tokens, "--manage-token-file", pipe
    with running_stand_in(tmp_path, *options) as server, server.client(token="old") as old:
        with server.client(token="manager") as manager:
            manager.upload(adder(1), "m")
        assert add(old, "m") == 1  # its stream stays open
        for count, spoil in enumerate([lambda: tokens.write_text(""), tokens.unlink], 1):
            spoil()
            wait_until(lambda count=count: len(server.events(CANNOT_RELOAD)) == count)
            assert [status(server, token) for token in ("old", "new", "")] == [200, 401, 401]
        tokens.write_text("new\r\n")
        wait_until(lambda: status(server, "new") == 200)
        with refused("UNAUTHENTICATED"):
            add(old, "m")
        assert [event["changed"] for event in audits(server, "reload credentials")] == ["run_tokens"]
        os.kill(server.children("frontend")[0], signal.SIGKILL)
        wait_until(lambda: server.events("front end replaced"))
        assert [status(server, token) for token in ("old", "new", "manager")] == [401, 200, 200]


def test_certificates_reload_on_both_ports(tmp_path):
    first, second = (certify(tmp_path, name) for name in ("first", "second"))
    issued = {
        name: (authority["certificate"], certify(tmp_path, f"{name}-issued", authority))
        for name, authority in (("first", first), ("second", second))
    }
    files = {option: tmp_path / option for option in ("tls-cert", "tls-key", "tls-client-ca")}

    def install(name, *options):
        ca, own = issued[name]
        for option in options or files:
            source = {"tls-cert": own["certificate"], "tls-key": own["key"], "tls-client-ca": ca}[option]
            files[option].write_text(source.read_text(), encoding="utf-8-sig", newline="\r\n")

    def reaches(trusted, shown):
        """Over gRPC, and over HTTP."""
        ca, own = issued[trusted][0], issued[shown][1] if shown else {}
        context = ssl.create_default_context(cafile=ca)
        context.verify_flags = ssl.VERIFY_DEFAULT
        if own:
            context.load_cert_chain(own["certificate"], own["key"])
        with server.client(tls=Tls(ca=ca, **own), reconnect_timeout=0) as client:
            return [succeeds(client.list_models), succeeds(lambda: fetch(server, "/v2", tls=context))]

    def succeeds(call):
        try:
            call()
        except Exception:
            return False
        return True

    install("first")
    options = [word for option, file in files.items() for word in (f"--{option}", file)]
    with running_stand_in(tmp_path, *OPTIONS, *options) as server:
        assert reaches("first", "first") == [True, True]
        assert reaches("first", None) == reaches("first", "second") == [False, False]
        answer = fetch(server, "/v2/models/m/infer", bytes(1 << 20))
        assert answer.status == 400
        assert "speaks TLS" in answer.json["error"]
        assert server.events("TLS connection failed")[0]["peer"].startswith("127.0.0.1:")

        install("second", "tls-cert")
        wait_until(lambda: server.events(CANNOT_RELOAD))
        assert reaches("first", "first") == [True, True]
        install("second")
        wait_until(lambda: reaches("second", "second") == [True, True])
        assert reaches("second", "first") == reaches("first", "second") == [False, False]
        assert "Traceback" not in server.log()


def test_changes_and_refusals_are_audited_with_their_callers(tmp_path):
    def summary(action):
        return [(event.get("model"), event["status"], event["token"]) for event in audits(server, action)]

    manager, runner = (hashlib.sha256(token).hexdigest()[:8] for token in (b"manager", b"runner"))
    options = *OPTIONS, "--manage-token", "manager", "--run-token", "runner"
    with running_stand_in(tmp_path, *options) as server, server.client(token="manager") as client:
        client.upload(adder(1), "m")
        with refused("INVALID_ARGUMENT"):
            client.upload(b"no model", "m")
        add(client, InlineModel(adder(2)))
        client.upload(adder(3), "m")
        client.rollback_model("m")
        client.unpin_model("m")
        for token in ("runner", "manager"):
            headers = {"Authorization": f"Bearer {token}", "X-Request-Id": "change-7"}
            fetch(server, "/v2/repository/models/m/unload", "", headers)
        with refused("NOT_FOUND"):
            client.delete_model("other")
        with server.client() as stranger, refused("UNAUTHENTICATED"):
            stranger.delete_model("m")

        assert summary("upload") == [
            ("m:1", "OK", manager),
            ("m", "INVALID_ARGUMENT", manager),
            ("m:2", "OK", manager),
        ]
        assert [audits(server, action)[0]["serving"] for action in ("rollback", "clear pin")] == [
            "m:1",
            "m:2",
        ]
        assert [status for _, status, _ in summary("upload inline")] == ["OK"]
        assert summary("unload") == [("m", "OK", manager)]
        assert summary("delete") == [("other", "NOT_FOUND", manager)]
        assert summary("refuse token") == [(None, "PERMISSION_DENIED", runner), (None, "UNAUTHENTICATED", "")]
        assert audits(server, "unload")[0]["x_request_id"] == "change-7"
        assert all(event["peer"].startswith("127.0.0.1:") for event in server.events("audit"))
        assert "manager" not in server.log()
