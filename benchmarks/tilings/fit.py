"""Fits the cost model's weights to timings."""

import csv
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from vgfserve.compiler.schedule.costs import TERMS, Column
from vgfserve.compiler.schedule.product import Sizes

Weights = dict[tuple[str, str], dict[str, float]]
Row = Mapping[str, str]

_LEVEL = (
    0.3  # how much an error that all of a product's tilings share counts; it changes no choice on one path
)
_HEADER = (
    '"""The cost model\'s weights, in microseconds. `python -m benchmarks.tilings fit` writes this file."""\n'
)


class _Timings(NamedTuple):
    terms: dict[str, Column]
    times: Column
    products: list[tuple[str, ...]]


def read_timings(file: Path) -> list[Row]:
    with file.open(newline="") as lines:
        return list(csv.DictReader(lines))


def _product(row: Row) -> tuple[str, ...]:
    return row["operand"], row["multiprocessors"], *(row[field] for field in Sizes._fields)


def _by_path(rows: Sequence[Row]) -> dict[tuple[str, str], _Timings]:
    parts = defaultdict(list)
    for row in rows:
        parts[row["path"], row["operand"]].append(row)
    found = {}
    for (path, operand), part in sorted(parts.items()):
        numbers = part[0].keys() - {"path", "operand"}
        facts: dict[str, Any] = {name: np.array([float(row[name]) for row in part]) for name in numbers}
        terms = TERMS[path](facts | {"operand": operand})
        found[path, operand] = _Timings(terms, facts["microseconds"], list(map(_product, part)))
    return found


def fit(rows: Sequence[Row]) -> Weights:
    return {key: _fit_path(timings) for key, timings in _by_path(rows).items()}


def _fit_path(timings: _Timings) -> dict[str, float]:
    """Least squares of relative errors, with no negative weight. Slow products' fast tilings count most."""
    table = np.column_stack([*timings.terms.values(), timings.times])
    _, products = np.unique(timings.products, axis=0, return_inverse=True)
    for product in range(products.max() + 1):
        part = table[products == product]
        importance = part[:, -1].min() ** 1.25 / part[:, -1] ** 2
        mean = np.average(part, axis=0, weights=importance**2)
        table[products == product] = (part - (1 - _LEVEL) * mean) * importance[:, None]
    scales = np.linalg.norm(table[:, :-1], axis=0) + 1e-30
    terms, times = table[:, :-1] / scales, table[:, -1]
    gram, target, weights = terms.T @ terms, terms.T @ times, np.zeros(len(scales))
    for _ in range(3000):  # coordinate descent; the columns have unit length
        for i in range(len(weights)):
            weights[i] = max(0, weights[i] + target[i] - gram[i] @ weights)
    return {name: float(f"{w:.4g}") for name, w in zip(timings.terms, weights / scales, strict=True) if w}


def regrets(rows: Sequence[Row], weights: Weights) -> dict[str, list[float]]:
    """By operand, for each product: how much slower the tiling that the model prefers was than the best."""
    tried = defaultdict(list)
    for key, (terms, times, products) in _by_path(rows).items():
        estimates = sum(weight * terms[name] for name, weight in weights[key].items())
        for product, *pair in zip(products, np.asarray(estimates), times, strict=True):
            tried[product].append(pair)
    found = defaultdict(list)
    for product, pairs in tried.items():
        found[product[0]].append(min(pairs)[1] / min(time for _, time in pairs) - 1)
    return found


def held_out_regrets(rows: Sequence[Row], folds: int = 4) -> dict[str, list[float]]:
    """As `regrets`, but each product is judged by weights that were fitted without it."""
    fold_of = {product: i % folds for i, product in enumerate(sorted(set(map(_product, rows))))}
    found = defaultdict(list)
    for fold in range(folds):
        weights = fit([row for row in rows if fold_of[_product(row)] != fold])
        for operand, each in regrets(
            [row for row in rows if fold_of[_product(row)] == fold], weights
        ).items():
            found[operand] += each
    return found


def as_source(weights: Weights) -> str:
    lines = [_HEADER, "WEIGHTS = {"]
    for (path, operand), each in weights.items():
        lines += [
            f'    ("{path}", "{operand}"): {{',
            *(f'        "{k}": {w},' for k, w in each.items()),
            "    },",
        ]
    return "\n".join([*lines, "}\n"]).replace("e+", "e")
