"""What the standard OTEL_* variables ask for, read without importing OpenTelemetry.

Front ends make the spans. The supervisor reports what they cannot honour, so that it is said once.
"""

import os
from importlib.util import find_spec
from typing import NamedTuple

_DEFAULT_ENDPOINT = "http://localhost:4317"
_NEEDED_MODULES = ("opentelemetry.sdk", "opentelemetry.exporter.otlp.proto.grpc")


class TraceSettings(NamedTuple):
    endpoint: str = ""  # empty if there is no tracing
    problems: tuple[str, ...] = ()


def read_trace_settings() -> TraceSettings:
    endpoint, exporters = otlp_variable("ENDPOINT"), _names("OTEL_TRACES_EXPORTER")
    if _names("OTEL_SDK_DISABLED") == {"true"} or exporters == {"none"} or not (endpoint or exporters):
        return TraceSettings()
    problems = [
        f"{variable} names {name!r}, but there is only {known[0]!r}"
        # Baggage is for a service to pass on, and this one calls no other.
        for variable, *known in (
            ("OTEL_TRACES_EXPORTER", "otlp"),
            ("OTEL_PROPAGATORS", "tracecontext", "baggage"),
        )
        for name in sorted(_names(variable).difference(known))
    ]
    if exporters and "otlp" not in exporters:
        obstacle = "they have no exporter"
    elif (protocol := otlp_variable("PROTOCOL").lower()) not in ("", "grpc"):
        obstacle = f"the OTLP protocol is {protocol!r}; set it to 'grpc', and use the collector's gRPC port"
    elif not _has_extra():
        obstacle = "they need the traces extra: pip install '.[traces]'"
    else:
        return TraceSettings(endpoint or _DEFAULT_ENDPOINT, tuple(problems))
    return TraceSettings("", (*problems, f"traces are off, since {obstacle}"))


def otlp_variable(name: str) -> str:
    """The one for traces, or else the one for all signals. An empty variable counts as unset."""
    return _variable(f"OTEL_EXPORTER_OTLP_TRACES_{name}") or _variable(f"OTEL_EXPORTER_OTLP_{name}")


def _variable(name: str) -> str:
    return os.environ.get(name, "").strip()


def _names(variable: str) -> set[str]:
    return {name.strip() for name in _variable(variable).lower().split(",")} - {""}


def _has_extra() -> bool:
    try:
        return all(map(find_spec, _NEEDED_MODULES))
    except ModuleNotFoundError:  # of a package above them
        return False
