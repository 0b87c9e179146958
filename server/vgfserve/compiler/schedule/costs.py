"""The cost model of products: a time is a weighted sum of terms, which count work and waiting.

`python -m benchmarks.tilings` takes timings, and fits the weights in fitted.py to them.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vgfserve.compiler.schedule.fitted import WEIGHTS
from vgfserve.compiler.schedule.tilings import EPILOGUE_LANES

Column = NDArray[np.float64]
# The fields of a Sizes and a Knobs, and the device's "multiprocessors" and "subgroup_size". Each is a number,
# or a column with one for each schedule.
Facts = Mapping[str, Any]
Terms = dict[str, Column]

REGISTERS, _SHARED_BYTES = 65_536, 200_000  # of a multiprocessor; Vulkan does not report them


def _up(number: Any, divisor: Any) -> Any:
    return np.ceil(number / divisor)


def _matrix_terms(f: Facts) -> Terms:
    """A multiprocessor does its workgroups' work in turn, and hides the waiting of those that fit at once."""
    size = 1 if f["operand"] == "int8" else 2
    m, n, threads, row_bytes = f["m"], f["n"], f["threads"], f["k"] * size
    steps = _up(f["depth"], f["k"])
    workgroups = f["groups"] * _up(f["rows"], m) * _up(f["columns"], n)
    queue = _up(workgroups, f["multiprocessors"])
    patches, weights = (_up(side * row_bytes / 16, threads) for side in (m, n))  # chunks a thread
    products, fragments = m * n * row_bytes, (m * f["across"] + n * f["down"]) * row_bytes
    overlaps, looks_ahead = (f["buffers"] > 1) * (steps > 1), f["ahead"] > 1

    sums, sides = m * n * f["deep"] / threads, (m / f["down"] + n / f["across"]) / 4
    # A load from a tap has an address and a check of its own, and few channels take several to a chunk.
    gathers = patches * (f["taps"] > 1) * 16 / np.gcd(np.asarray(f["depth"] / f["taps"] * size, int), 16)
    registers = 24 + sums + 5 * f["ahead"] * (patches + weights) + sides * (1 + overlaps) / 2 + 2 * gathers
    shared = np.maximum((m + n) * (f["buffers"] * row_bytes + 16), 64 * f["deep"] * f["down"] * n) + 1024
    resident = np.minimum(REGISTERS // (np.minimum(registers, 255) * threads), _SHARED_BYTES // shared)
    resident = np.clip(resident, 1, np.minimum(2048 // threads, 32))
    waves, alone = _up(queue, resident), 1 / np.minimum(queue, resident)
    crowding = shared / alone / _SHARED_BYTES  # what shared memory takes, the nearest cache loses

    step_work = {
        "products": products,
        "fragments": fragments,
        "patches": patches * threads,
        "gathered patches": patches * threads * (f["taps"] > 1),
        "gated patches": patches * threads * f["gated"],
        "weights": weights * threads,
        "split cache lines": (m + n) * (row_bytes % 128 > 0),
        "crowded fragments": fragments * crowding,
        "crowded patches": patches * threads * crowding,
        "uneven rows": m * (threads % (row_bytes / 16) > 0),
        "short rows": m * n * f["traffic"] * (row_bytes < 128),
        "products ahead": products * looks_ahead,
        "threads": threads,
    }
    step_waits = {
        "step": 1 - overlaps,
        "overlapped step": overlaps,
        "loads": 1 - looks_ahead,
        "chunks": (patches + weights) * (1 - overlaps),
        "overlapped chunks": (patches + weights) * overlaps,
        "products": products / threads * (1 - overlaps),
        "overlapped products": products / threads * overlaps,
        "ragged depth": products / threads * (f["depth"] % f["k"] > 0),
        "slices": row_bytes / f["deep"],
    }
    results = m * n
    end_work = {
        "workgroup": 1,
        "threads": threads,
        "sums": results * f["deep"],
        "operations": results * f["operations"],
        "traffic": results * f["traffic"],
        "changing columns": results * (threads % (n / EPILOGUE_LANES) > 0),
        "split operands": (m + n) * row_bytes * (f["deep"] > 1),
        "crowded fragments": fragments * crowding,
        "stale tiles": overlaps * (patches + weights) * threads,
    }
    end_waits = {
        "workgroup": 1,
        "operations": results / threads * f["operations"],
        "parts": f["deep"],
        "crowded traffic": results * f["traffic"] * crowding,
        "crowded rows": m * crowding,
    }
    return {
        "launch": np.ones_like(queue),
        "code": (patches + weights) * f["ahead"] + products / threads / 256 + results / threads,
        "crowded results": results / threads * crowding,
        "cache traffic": workgroups * steps * (m + n) * row_bytes / f["multiprocessors"],
        **_scaled("step work", step_work, queue * steps),
        **_scaled("step wait", step_waits, waves * steps),
        **_scaled("end work", end_work, queue),
        **_scaled("end wait", end_waits, waves),
        "lone copies": queue * steps * alone * (patches + weights) * threads * (1 - overlaps),
    }


def _few_rows_terms(f: Facts) -> Terms:
    m, n, team = f["m"], f["n"], f["deep"]
    teams = f["groups"] * _up(f["rows"], m) * f["columns"] / n
    workgroups = _up(teams * team, f["threads"])
    queue = _up(workgroups, f["multiprocessors"])
    steps, threads = _up(f["depth"], f["k"]), queue * f["threads"]
    per_thread = {
        "thread": 1,
        "loads": steps * (m + n),
        "products": steps * m * n,
        "shuffles": np.log2(team) * m * n,
    }
    return {
        "launch": np.ones_like(queue),
        "workgroups": queue,
        **_scaled("work", per_thread, threads),
        **_scaled("wait", per_thread, _up(threads, 1024)),
    }


def _scaled(prefix: str, terms: Mapping[str, Any], factor: Column) -> Terms:
    return {f"{prefix}: {name}": term * factor for name, term in terms.items()}


TERMS: dict[str, Callable[[Facts], Terms]] = {
    "cooperative-matrix": _matrix_terms,
    "few-rows": _few_rows_terms,
}


def estimate(path: str, facts: Facts) -> Column:
    """In microseconds."""
    weights = WEIGHTS[path, facts["operand"]]
    return np.asarray(sum(weights.get(name, 0) * term for name, term in TERMS[path](facts).items()))
