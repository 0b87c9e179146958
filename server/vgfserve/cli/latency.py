"""Summaries of timing samples, for both kinds of benchmark."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .display import UNWRAPPED, console, print_table

_PERCENTILES = {"min": 0, "p50": 50, "p90": 90, "p99": 99, "max": 100}


def percentiles_ms(seconds: Sequence[float] | NDArray[np.float64]) -> dict[str, float]:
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


def kernel_as_json(name: str, path: str, detail: str, grid: Sequence[int], seconds: float) -> dict[str, Any]:
    return {"name": name, "path": path, "detail": detail, "grid": grid, "gpu_us": round(seconds * 1e6, 2)}


def print_kernels(kernels: Sequence[Mapping[str, Any]]) -> None:
    if not kernels:
        return
    total = sum(kernel["gpu_us"] for kernel in kernels) or 1
    rows = [
        (index, k["name"], k["path"], k["detail"], f"{k['gpu_us']:.1f}", f"{k['gpu_us'] / total:.1%}")
        for index, k in enumerate(kernels)
    ]
    console.width = UNWRAPPED
    console.print()
    print_table((">#", "Kernel", "Path", "Detail", ">GPU µs", ">Share"), rows)
