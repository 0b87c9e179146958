"""Spans, as a collector on loopback receives them."""

import os
import secrets
import socket
import subprocess
import sys
import time

import numpy as np
import pytest
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status
from tritonclient.utils import InferenceServerException

from tests.support.children import in_children
from tests.support.collector import attributes, running_collector
from tests.support.served import add
from tests.support.server import PATIENCE, wait_until
from tests.support.stand_in import running_stand_in
from tests.support.stand_in_models import adder
from tests.support.triton import Triton, fetch

PARENT = "00f067aa0ba902b7"
PATIENT = "from vgfserve.supervisor import front_ends; front_ends._STOP_SECONDS = 600\n"
# The stand-in engine loads nothing, so this says that each request for two rows waited for a load.
LOADS = """
from vgfserve.frontend.outcomes import Outcomes
def succeeded(self, ticket, result, original=Outcomes.succeeded):
    original(self, ticket, result._replace(load_seconds=result.queue_seconds / 2 * (result.batch_rows == 2)))
Outcomes.succeeded = succeeded
"""


@pytest.fixture(scope="module")
def collector():
    with running_collector() as collector:
        yield collector


@pytest.fixture(scope="module")
def server(collector, tmp_path_factory):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        environment = collector.environment | {
            "http_proxy": f"http://127.0.0.1:{closed.getsockname()[1]}",
            "no_proxy": "",
            "OTEL_RESOURCE_ATTRIBUTES": "team=vision",
            "OTEL_EXPORTER_OTLP_COMPRESSION": "none",
        }
        folder, prelude = tmp_path_factory.mktemp("traced"), in_children("frontend", LOADS)
        with running_stand_in(
            folder, "--http-listen", "127.0.0.1:0", prelude=prelude, environment=environment
        ) as server:
            with server.client() as client:
                client.upload(adder(1), "plus1")
            yield server
            assert "Traceback" not in server.log()
            assert not server.events("tracing has a problem")


def infer(server, model="plus1", flags="01", rows=1, request_id="", transport="grpc", **headers):
    """Returns the id of the trace that it began."""
    trace_id = secrets.token_hex(16)
    headers = {"traceparent": f"00-{trace_id}-{PARENT}-{flags}"} | headers
    with Triton(server, transport) as client:
        client.run(model, {"input_0": np.zeros((rows, 4), np.int32)}, request_id=request_id, headers=headers)
    return trace_id


@pytest.mark.parametrize("transport", ["grpc", "http"])
def test_a_request_gets_spans_under_its_callers(server, collector, transport):
    before = time.time_ns()
    trace_id = infer(
        server, request_id="r1", transport=transport, tracestate="a=1,b=2", **{"x-request-id": "x1"}
    )
    after, spans = time.time_ns(), collector.trace(trace_id)
    assert spans.keys() == {"infer", "queue", "device"}
    whole, queue, device = spans["infer"], spans["queue"], spans["device"]
    assert (whole.parent_span_id.hex(), whole.kind) == (PARENT, Span.SPAN_KIND_SERVER)
    assert (whole.trace_state, whole.status.code) == ("a=1,b=2", Status.STATUS_CODE_UNSET)
    assert queue.parent_span_id == device.parent_span_id == whole.span_id
    times = [before, whole.start_time_unix_nano, queue.start_time_unix_nano, queue.end_time_unix_nano]
    times += [device.start_time_unix_nano, device.end_time_unix_nano, whole.end_time_unix_nano, after]
    assert times == sorted(times) and device.start_time_unix_nano < device.end_time_unix_nano
    expected = {"model": "plus1", "version": 1, "request_id": "r1", "x_request_id": "x1", "status": "OK"}
    assert {f"vgf.{key}": value for key, value in expected.items()}.items() <= attributes(whole).items()
    assert {"service.name": "vgf-serve", "team": "vision"}.items() <= collector.resource.items()
    assert collector.headers["api-key"] == "dummy"


def test_a_load_is_the_first_part_of_the_wait(server, collector):
    spans = collector.trace(infer(server, rows=2))
    load, queue = spans["load"], spans["queue"]
    assert load.parent_span_id == spans["infer"].span_id
    assert queue.start_time_unix_nano == load.start_time_unix_nano < load.end_time_unix_nano
    assert load.end_time_unix_nano < queue.end_time_unix_nano


@pytest.mark.parametrize("flags", ["01", "00"])
def test_a_logged_failure_names_its_trace_even_if_that_is_not_sampled(server, collector, flags):
    trace_id = secrets.token_hex(16)
    with pytest.raises(InferenceServerException, match="no model"):
        infer(server, "absent", traceparent=f"00-{trace_id}-{PARENT}-{flags}")
    assert server.events("request failed")[-1]["trace_id"] == trace_id
    collector.trace(infer(server))  # spans come in order
    spans = [span for span in collector.spans if span.trace_id.hex() == trace_id]
    assert len(spans) == int(flags)
    for span in spans:
        assert (span.status.code, attributes(span)["vgf.status"]) == (Status.STATUS_CODE_ERROR, "NOT_FOUND")
        assert "absent" in span.status.message


def test_a_header_that_is_not_unicode_spoils_no_export(server, collector):
    trace_id = secrets.token_hex(16)
    headers = {
        "TraceParent": f"00-{trace_id}-{PARENT}-01",
        "X-Request-Id": b'a"\xff',
        "tracestate": b"a=\xff",
    }
    assert fetch(server, "/v2/models/plus1/infer", {}, headers).status == 400
    assert attributes(collector.trace(trace_id)["infer"])["vgf.x_request_id"] == r'a"\udcff'
    assert server.events("request failed")[-1]["x_request_id"] == r'a"\udcff'


def test_a_request_with_no_sound_parent_starts_a_trace(server, collector):
    def roots():
        return [span for span in collector.spans if not span.parent_span_id]

    with server.client() as client:
        add(client, "plus1")
    infer(server, traceparent="00-nonsense", request_id="x" * 100_000)
    wait_until(lambda: len(roots()) == 2)
    assert roots()[1].ByteSize() < 3000
    assert collector.trace(infer(server, tracestate="=,,=="))["infer"].trace_state == ""


def test_the_sampler_and_the_name_are_honoured_and_the_last_spans_are_sent_on_stopping(tmp_path):
    variables = {
        "OTEL_TRACES_SAMPLER": "parentbased_always_off",
        "OTEL_SERVICE_NAME": "ranker",
        "OTEL_BSP_SCHEDULE_DELAY": "600000",
    }
    prelude = PATIENT + in_children(
        "frontend", "import vgfserve.frontend.tracing as t; t._FLUSH_SECONDS = 60"
    )
    with (
        running_collector() as collector,
        running_stand_in(tmp_path, prelude=prelude, environment=collector.environment | variables) as server,
    ):
        with server.client() as client:
            add(client, client.upload(adder(1), "plus1"))
        trace_id = infer(server)
        assert not collector.spans
        server.process.terminate()
        assert server.process.wait(PATIENCE) == 0
        assert [span.trace_id.hex() for span in collector.spans] == [trace_id] * 3
        assert collector.resource["service.name"] == "ranker"


def test_a_failing_collector_holds_up_nothing_and_is_reported_once(tmp_path):
    variables = {
        "OTEL_BSP_MAX_QUEUE_SIZE": "16",
        "OTEL_BSP_MAX_EXPORT_BATCH_SIZE": "16",
        "OTEL_EXPORTER_OTLP_TIMEOUT": "600",
    }
    # Neither an export nor the supervisor gives up in this test, so the front end must stop by itself.
    with (
        running_collector() as collector,
        running_stand_in(tmp_path, prelude=PATIENT, environment=collector.environment | variables) as server,
    ):
        with server.client() as client:
            model = client.upload(adder(1))
            collector.refuses = True
            wait_until(lambda: add(client, model) and collector.exports > 3)
            collector.answers.clear()
            exports = collector.exports
            wait_until(lambda: add(client, model) and collector.exports > exports)
            assert [add(client, model, x) for x in range(50)] == list(range(1, 51))
        server.process.terminate()
        assert server.process.wait(PATIENCE) == 0
        problems = [event["error"] for event in server.events("tracing has a problem")]
        assert sorted(("not today" in each, "Queue full" in each) for each in problems) == [(0, 1), (1, 0)]
        assert len(server.log().splitlines()) < 15


@pytest.mark.parametrize(
    ("variable", "value", "front_ends"),
    [("OTEL_EXPORTER_OTLP_PROTOCOL", "http/protobuf", 2), ("OTEL_EXPORTER_OTLP_COMPRESSION", "zstd", 1)],
)
def test_a_setting_that_cannot_be_honoured_is_reported_once(tmp_path, collector, variable, value, front_ends):
    environment = collector.environment | {variable: value}
    with running_stand_in(tmp_path, "--front-ends", front_ends, environment=environment) as server:
        with server.client() as client:
            assert add(client, client.upload(adder(1))) == 1
        (event,) = server.events("tracing has a problem")
        assert "traces are off" in event["error"] and value in event["error"]


def test_nothing_is_imported_unless_traces_are_asked_for(monkeypatch):
    for name in os.environ:
        if name.startswith("OTEL_"):
            monkeypatch.delenv(name)
    program = """
import sys
from vgfserve.frontend import outcomes, service
from vgfserve.supervisor import server
outcomes.Outcomes({}, 1)
print("opentelemetry" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False\n"
