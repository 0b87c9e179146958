"""The float operators beyond TOSA's, against NumPy in float64."""

import itertools

import numpy as np
import pytest

from tests.compiler.nodes import leaf, node, run
from vgfserve.compiler.element_types import FP32

INFO = np.finfo(np.float32)
SPECIAL = [0, 0.3, 0.5, 1, 1.5, 2, 2.5, 3, 88.7, 2**23 + 1, 2**24, INFO.max, INFO.tiny, np.inf, np.nan]
# The function, and the greatest error in units of the last place. 0 asks for the nearest float.
FUNCTIONS = {
    "ATAN2": (np.arctan2, 2.5),
    "COSINE": (np.cos, 2.5),
    "DIVIDE": (np.divide, 0),
    "EXPM1": (np.expm1, 2),
    "FMOD": (np.fmod, 0),
    "LOG10": (np.log10, 1),
    "LOG1P": (np.log1p, 2),
    "LOG2": (np.log2, 1),
    "POWER": (np.power, 4),
    "ROUND": (np.rint, 0),
    "SINE": (np.sin, 2.5),
    "SQRT": (np.sqrt, 0),
    "TRUNC": (np.trunc, 0),
}


def operands(count=20_000):
    """Every pair of special values, then pairs of any size, of everyday sizes, and with a base near 1."""
    random = np.random.default_rng(0)
    special = np.array(list(itertools.product([*SPECIAL, *np.negative(SPECIAL)], repeat=2))).T
    anywhere = random.choice([-1, 1], (2, count)) * 2 ** random.uniform(-125, 127.9, (2, count))
    everyday = random.normal(0, 10, (2, count))
    near_one = [random.uniform(0.6, 1.6, count), random.uniform(-250, 250, count)]
    quarter_turns = np.tile(np.arange(1, count) * np.pi / 2, (2, 1))
    return np.hstack([special, anywhere, everyday, near_one, quarter_turns]).astype(np.float32)


def evaluate(device, name, *arrays):
    inputs = {leaf(array, FP32): array for array in arrays}
    return run(device, inputs, [node(name, *inputs)])[0]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_accuracy(device, name):
    function, bound = FUNCTIONS[name]
    arrays = operands()[: function.nin]

    result = evaluate(device, name, *arrays)

    with np.errstate(all="ignore"):
        exact = function(*arrays.astype(np.float64))
        nearest = exact.astype(np.float32)
        errors = abs(result - exact) / np.spacing(np.minimum(abs(nearest), INFO.max / 1.5))
    is_flushed = (abs(exact) < INFO.tiny) & (exact != 0) & (abs(result) <= INFO.tiny)
    is_close = (result == nearest) | is_flushed | ((errors <= bound) & (exact != 0))
    is_right = np.where(
        np.isnan(exact), np.isnan(result), is_close & (np.signbit(result) == np.signbit(exact))
    )
    assert is_right.all(), np.vstack([*arrays, result, exact, errors]).T[~is_right][:5]


def test_whole_powers_and_their_logarithms_are_exact(device):
    triples = [(x, y, x**y) for x in range(2, 300) for y in range(25) if x**y < 2**24]
    bases, exponents, powers = np.float32(triples).T
    tens, twos = np.arange(11), np.arange(-126, 128)

    np.testing.assert_array_equal(evaluate(device, "POWER", bases, exponents), powers)
    np.testing.assert_array_equal(evaluate(device, "LOG10", 10.0**tens), tens)
    np.testing.assert_array_equal(evaluate(device, "LOG2", 2.0**twos), twos)
