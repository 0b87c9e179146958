"""Metrics, logs, health and reflection."""

import json
import logging
import re
import subprocess
from pathlib import Path
from shutil import which

import pytest
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase

from tests.support.served import add, adder
from tests.support.server import wait_until
from tests.support.streams import RawStream, refused
from vgfserve.cli.local_server import free_port
from vgfserve.supervisor.logs import configure_logs


def test_requests_are_counted_and_timed_under_their_name(live, live_client, live_channel):
    name = 'odd "name" \\ {x}'
    live_client.upload(adder(1), name=name)
    with RawStream(live_channel, name) as stream:
        stream.run([[0] * 4] * 3)
        stream.run([0])
        timings = stream.receive().timings
        stream.error("INVALID_ARGUMENT")
    assert 0 < timings.gpu_us <= timings.total_us
    for status in ("OK", "INVALID_ARGUMENT"):
        assert live.metric("vgf_requests_total", model=name, status=status) == 1
    assert live.metric("vgf_batch_size_sum", model=name) == 3
    assert live.metric("vgf_request_seconds_sum", model=name) == pytest.approx(
        timings.total_us / 1e6, abs=2e-6
    )
    assert live.metric("vgf_device_busy_seconds_total") >= live.metric("vgf_gpu_seconds_sum", model=name) > 0


def test_a_failure_is_logged_with_its_request_id(live, live_channel):
    def is_logged():  # failures in the same second as many others are not
        with RawStream(live_channel, "plus1") as stream:
            stream.run([0], id=4711)
            stream.receive()
        return [event for event in live.events("request failed") if event["request_id"].endswith("/4711")]

    assert wait_until(is_logged)[0]["model"] == "plus1:1"


def test_clients_cannot_make_labels_without_bound(live, live_client):
    with refused("NOT_FOUND"):
        add(live_client, "never-uploaded")
    assert "never-uploaded" not in live.metrics_text()


def test_the_page_on_metrics_lists_them_all(live):
    page = (Path(__file__).parents[2] / "docs" / "metrics.md").read_text()
    names = re.findall(r"^# TYPE (\w+)", live.metrics_text(), re.MULTILINE)
    assert all(name.startswith("vgf_") for name in names)
    assert [name for name in names if f"`{name}`" not in page and "_process_" not in name] == []


@pytest.mark.skipif(not which("promtool"), reason="promtool is not installed")
def test_promtool_finds_nothing(live):
    subprocess.run(["promtool", "check", "metrics"], input=live.metrics_text(), text=True, check=True)


@pytest.mark.skipif(not (which("prometheus") and which("promtool")), reason="Prometheus is not installed")
def test_a_real_prometheus_scrapes_the_server(live, live_client, tmp_path):
    add(live_client, live_client.upload(adder(1), name="scraped"))
    job = {
        "job_name": "vgf",
        "scrape_interval": "1s",
        "static_configs": [{"targets": [live.metrics_address]}],
    }
    (tmp_path / "config.yaml").write_text(json.dumps({"scrape_configs": [job]}))
    address = f"127.0.0.1:{free_port()}"
    options = ["--config.file=config.yaml", "--storage.tsdb.path=data", f"--web.listen-address={address}"]
    query = ["promtool", "query", "instant", f"http://{address}", 'vgf_requests_total{model="scraped"}']
    with subprocess.Popen(["prometheus", *options], cwd=tmp_path) as prometheus:
        try:
            found = wait_until(lambda: subprocess.run(query, capture_output=True, text=True).stdout.strip())
        finally:
            prometheus.kill()
    assert 'status="OK"} => 1 @' in found


@pytest.mark.skipif(not which("grpcurl"), reason="grpcurl is not installed")
def test_grpcurl_lists_and_calls_the_services(live):
    def grpcurl(argument):
        return subprocess.check_output(["grpcurl", "-plaintext", live.address, argument], text=True)

    assert {"vgfserve.v1.WorkloadService", "inference.GRPCInferenceService"} <= set(grpcurl("list").split())
    assert json.loads(grpcurl("vgfserve.v1.WorkloadService/GetServerInfo"))["device"]["name"]
    assert json.loads(grpcurl("inference.GRPCInferenceService/ServerLive")) == {"live": True}


def test_health_and_reflection_cover_both_services(live, live_channel):
    database = ProtoReflectionDescriptorDatabase(live_channel)
    assert "grpc.health.v1.Health" in database.get_services()
    for service in ("vgfserve.v1.WorkloadService", "inference.GRPCInferenceService"):
        assert service in database.get_services()
        assert database.FindFileContainingSymbol(service).service[0].name == service.rpartition(".")[2]
        assert live.health(service) == "SERVING"


@pytest.mark.parametrize("form", ["text", "json"])
def test_an_event_is_one_line_whatever_its_fields_hold(form, capsys, monkeypatch):
    monkeypatch.setattr(logging.root, "handlers", [])
    configure_logs("warning", form)
    text = "a\nERROR forged\x1b[2J"
    logging.getLogger("vgfserve").warning("request failed", extra={"request_id": text})
    logging.getLogger("vgfserve").setLevel(logging.NOTSET)
    (line,) = capsys.readouterr().err.splitlines()
    assert json.dumps(text) in line
