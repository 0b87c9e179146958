"""Metrics, logged requests, health and reflection."""

import json
import re
import subprocess
from pathlib import Path
from shutil import which

import pytest
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase
from grpc_reflection.v1alpha.reflection_pb2 import ServerReflectionRequest

from tests.support.served import add
from tests.support.server import wait_until
from tests.support.stand_in_models import (
    adder,
)
from tests.support.streams import RawStream, refused


def test_requests_are_counted_and_timed_under_their_name(stand_in, stand_in_client, stand_in_channel):
    name = 'odd "name" \\ {x}'
    stand_in_client.upload(adder(1), name=name)
    with RawStream(stand_in_channel, name) as stream:
        stream.run([[0] * 4] * 3)
        stream.run([0])
        timings = stream.receive().timings
        stream.error("INVALID_ARGUMENT")
    assert 0 < timings.gpu_us <= timings.total_us
    for status in ("OK", "INVALID_ARGUMENT"):
        assert stand_in.metric("vgf_requests_total", model=name, status=status) == 1
    assert stand_in.metric("vgf_batch_size_sum", model=name) == 3
    assert stand_in.metric("vgf_request_seconds_sum", model=name) == pytest.approx(
        timings.total_us / 1e6, abs=2e-6
    )
    assert (
        stand_in.metric("vgf_device_busy_seconds_total")
        >= stand_in.metric("vgf_gpu_seconds_sum", model=name)
        > 0
    )


def test_a_failure_is_logged_with_its_request_id(stand_in, stand_in_channel):
    def is_logged():  # failures in the same second as many others are not
        with RawStream(stand_in_channel, "plus1") as stream:
            stream.run([0], id=4711)
            stream.receive()
        return [event for event in stand_in.events("request failed") if event["request_id"].endswith("/4711")]

    assert wait_until(is_logged)[0]["model"] == "plus1:1"


def test_clients_cannot_make_labels_without_bound(stand_in, stand_in_client):
    with refused("NOT_FOUND"):
        add(stand_in_client, "never-uploaded")
    assert "never-uploaded" not in stand_in.metrics_text()


def test_the_page_on_metrics_lists_them_all(stand_in):
    page = (Path(__file__).parents[2] / "docs" / "metrics.md").read_text()
    names = re.findall(r"^# TYPE (\w+)", stand_in.metrics_text(), re.MULTILINE)
    assert all(name.startswith("vgf_") for name in names)
    assert [name for name in names if f"`{name}`" not in page and "_process_" not in name] == []


@pytest.mark.skipif(not which("promtool"), reason="promtool is not installed")
def test_promtool_finds_nothing(stand_in):
    subprocess.run(["promtool", "check", "metrics"], input=stand_in.metrics_text(), text=True, check=True)


@pytest.mark.skipif(not which("grpcurl"), reason="grpcurl is not installed")
def test_grpcurl_lists_and_calls_the_services(stand_in):
    def grpcurl(argument):
        return subprocess.check_output(["grpcurl", "-plaintext", stand_in.address, argument], text=True)

    assert {"vgfserve.v1.WorkloadService", "inference.GRPCInferenceService"} <= set(grpcurl("list").split())
    assert json.loads(grpcurl("vgfserve.v1.WorkloadService/GetServerInfo"))["device"]["name"]
    assert json.loads(grpcurl("inference.GRPCInferenceService/ServerLive")) == {"live": True}


def test_health_and_reflection_cover_both_services(stand_in, stand_in_channel):
    database = ProtoReflectionDescriptorDatabase(stand_in_channel)
    for service in ("grpc.health.v1.Health", "grpc.reflection.v1.ServerReflection"):
        assert service in database.get_services()
        assert database.FindFileContainingSymbol(service).package == service.rpartition(".")[0]
    for service in ("vgfserve.v1.WorkloadService", "inference.GRPCInferenceService"):
        assert service in database.get_services()
        assert database.FindFileContainingSymbol(service).service[0].name == service.rpartition(".")[2]
        assert stand_in.health(service) == "SERVING"


def test_both_versions_of_reflection_give_the_same(stand_in_channel):
    def ask(version):
        call = stand_in_channel.stream_stream(
            f"/grpc.reflection.{version}.ServerReflection/ServerReflectionInfo"
        )
        return list(call(iter([ServerReflectionRequest(list_services="*").SerializeToString()])))

    assert ask("v1") == ask("v1alpha")
    assert b"WorkloadService" in ask("v1")[0]
