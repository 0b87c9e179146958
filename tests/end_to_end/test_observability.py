"""Metrics of a real device."""

import json
import re
import subprocess
from pathlib import Path
from shutil import which

import pytest

from tests.support.served import add, adder
from tests.support.server import wait_until
from tests.support.streams import RawStream
from vgfserve.cli.local_server import free_port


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


def test_the_server_names_its_device(live, live_client):
    device = live_client.server_info().device
    assert device.name == live.events("listening")[0]["device"]
    assert live.metric("vgf_device_info", type=device.type) == 1


def test_each_version_has_its_own_queue_and_device_memory(live, live_client, live_channel):
    def by_version(metric):
        return [live.metric(metric, model="weighed", version=version) for version in "12"]

    live_client.upload(adder(81, (256, 256)), name="weighed")
    add(live_client, "weighed", shape=(256, 256))
    live_client.upload(adder(82), name="weighed")
    large, small = by_version("vgf_version_device_bytes")
    assert 0 < small < large <= live.metric("vgf_cache_bytes")
    assert large >= 4 * 256 * 256
    with live.faults.during("slow-device"), RawStream(live_channel, "weighed") as stream:
        for _ in range(200):  # more than the device takes at once
            stream.run([0] * 4)
        wait_until(lambda: by_version("vgf_version_queue_depth")[1] > 0)
        assert by_version("vgf_version_queue_depth")[0] == 0
    wait_until(lambda: by_version("vgf_version_queue_depth") == [0, 0])
