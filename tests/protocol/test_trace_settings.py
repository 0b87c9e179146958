import os

import pytest

from vgfserve.protocol import trace_settings
from vgfserve.protocol.trace_settings import read_trace_settings

HERE, THERE = "http://127.0.0.1:1", "http://127.0.0.1:2"
ON = {"EXPORTER_OTLP_ENDPOINT": HERE}


@pytest.fixture
def read(monkeypatch):
    def read(variables):
        monkeypatch.setattr(os, "environ", {f"OTEL_{name}": value for name, value in variables.items()})
        return read_trace_settings()

    return read


@pytest.mark.parametrize(
    ("variables", "endpoint"),
    [
        ({}, ""),
        ({"SERVICE_NAME": "a", "EXPORTER_OTLP_ENDPOINT": " ", "TRACES_EXPORTER": ""}, ""),
        (ON, HERE),
        (ON | {"EXPORTER_OTLP_TRACES_ENDPOINT": f"{THERE}\r\n"}, THERE),
        (ON | {"EXPORTER_OTLP_TRACES_ENDPOINT": ""}, HERE),
        ({"TRACES_EXPORTER": "OTLP"}, "http://localhost:4317"),
        (ON | {"TRACES_EXPORTER": "none"}, ""),
        (ON | {"SDK_DISABLED": "True", "EXPORTER_OTLP_PROTOCOL": "http/json"}, ""),
        (ON | {"SDK_DISABLED": "false", "PROPAGATORS": "tracecontext, baggage"}, HERE),
        (ON | {"EXPORTER_OTLP_PROTOCOL": "http/json", "EXPORTER_OTLP_TRACES_PROTOCOL": "GRPC"}, HERE),
    ],
)
def test_variables_that_are_honoured(read, variables, endpoint):
    assert read(variables) == (endpoint, ())


@pytest.mark.parametrize(
    ("variables", "endpoint", "named"),
    [
        ({"EXPORTER_OTLP_PROTOCOL": "http/protobuf"}, "", "'http/protobuf'"),
        ({"TRACES_EXPORTER": "zipkin"}, "", "'zipkin'"),
        ({"TRACES_EXPORTER": "otlp,console"}, HERE, "'console'"),
        ({"PROPAGATORS": "b3"}, HERE, "'b3'"),
    ],
)
def test_the_others_are_reported(read, variables, endpoint, named):
    settings = read(ON | variables)
    assert settings.endpoint == endpoint
    assert named in settings.problems[0]
    assert ("traces are off" in settings.problems[-1]) == (not endpoint)


@pytest.mark.parametrize("module", ["absent.sdk", "opentelemetry.absent"])
def test_a_missing_extra_is_reported(read, monkeypatch, module):
    monkeypatch.setattr(trace_settings, "_NEEDED_MODULES", [module])
    assert read(ON) == ("", ("traces are off, since they need the traces extra: pip install '.[traces]'",))
