"""Summaries of timing samples, for both kinds of benchmark."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

_PERCENTILES = {"min": 0, "p50": 50, "p90": 90, "p99": 99, "max": 100}


def percentiles_ms(seconds: Sequence[float]) -> dict[str, float]:
    values = np.percentile(seconds, list(_PERCENTILES.values())) * 1e3
    return {name: round(float(value), 4) for name, value in zip(_PERCENTILES, values, strict=True)}


def describe_percentiles(summary: dict[str, float]) -> str:
    others = ", ".join(f"{name} {value:.3f}" for name, value in summary.items() if name != "p50")
    return f"{summary['p50']:.3f} ms median ({others})"


def describe_subject(report: Mapping[str, Any]) -> str:
    method = f", method {report['method']}" if report["method"] else ""
    return f"{report['model']}{method}, batch {report['batch']}"


def describe_token_time(report: Mapping[str, Any], summary: dict[str, float]) -> dict[str, object]:
    """Only for a method with state, whose call is a token if it decodes text."""
    if not (count := report["sequences"]):
        return {}
    where = "one sequence" if count == 1 else f"each of {count} sequences"
    return {"Time a token": f"{summary['p50']:.3f} ms median, for one call of {where}"}
