"""ExecuTorch programs from the real exporter, with PyTorch's results. Their source is in tests/aten/cases."""

import functools

import numpy as np

from tests.aten.archive import read_archive

_TOLERANCES = {"float64": 1e-5, "float32": 1e-5, "float16": 2e-3, "bfloat16": 1.6e-2}

load_family = functools.cache(read_archive)


def load_case(family, name):
    """Its `program` is the .pte's bytes, and each of its `calls` has `method`, `arguments` and `results`."""
    return load_family(family)[name]


def assert_results(results, expected, tolerance=None):
    """Types, shapes and integers must be equal, and NaN and infinities in the same places."""
    assert [(x.dtype, x.shape) for x in results] == [(x.dtype, x.shape) for x in expected]
    faults = []
    for position, (result, wanted) in enumerate(zip(results, expected, strict=True)):
        if wanted.dtype.name in _TOLERANCES:
            bound = _TOLERANCES[wanted.dtype.name] if tolerance is None else tolerance
            good = np.isclose(result.astype(float), wanted.astype(float), bound, bound, equal_nan=True)
        else:
            good = result == wanted
        if not good.all():
            at = tuple(np.argwhere(~good)[0].tolist())
            faults.append(
                f"result {position}, {wanted.dtype}{list(wanted.shape)}: {np.sum(~good)} elements differ; "
                f"{list(at)} is {result[at]}, not {wanted[at]}"
            )
    assert not faults, "\n".join(faults)
