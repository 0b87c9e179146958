"""Summaries of timing samples."""

from collections.abc import Sequence

import numpy as np

_PERCENTILES = {"min": 0, "p50": 50, "p90": 90, "p99": 99, "max": 100}


def percentiles_ms(seconds: Sequence[float]) -> dict[str, float]:
    values = np.percentile(seconds, list(_PERCENTILES.values())) * 1e3
    return {name: round(float(value), 4) for name, value in zip(_PERCENTILES, values, strict=True)}


def describe_percentiles(summary: dict[str, float]) -> str:
    others = ", ".join(f"{name} {value:.3f}" for name, value in summary.items() if name != "p50")
    return f"{summary['p50']:.3f} ms median ({others})"
