"""The index algebra against plain integers, at every value of its variables."""

import math
import operator
import random

import numpy as np
import pytest

from vgfserve.compiler.kernels.index import Atom, Index, flatten, unflatten

COUNTS = (4, 6, 15)
VALUES = np.indices(COUNTS)
VARIABLES = [Index.of(Atom("value", number, 0, count - 1, None)) for number, count in enumerate(COUNTS)]


def evaluate(index):
    total = np.full(COUNTS, index.constant)
    for atom, coefficient in index.terms:
        if atom.operand is None:
            value = VALUES[atom.number]
        else:
            operand = evaluate(atom.operand)
            assert operand.min() >= 0  # kernels divide without a sign
            value = divmod(operand, atom.number)[atom.kind == "remainder"]
        total += coefficient * value
    return total


def expression(chance, depth):
    """An index, and its values."""
    if depth == 0:
        return chance.choice(list(zip(VARIABLES, VALUES, strict=True)))
    index, values = expression(chance, depth - 1)
    function = chance.choice([operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod])
    if function in (operator.add, operator.sub) and chance.random() < 0.7:
        other, other_values = expression(chance, chance.randrange(depth))
        return function(index, other), function(values, other_values)
    number = chance.choice([1, 2, 3, 4, 5, 6, 8, 12, 24, *([-1, -3, 0] * (function is operator.mul))])
    return function(index, number), function(values, number)


def test_expressions_keep_their_values_bounds_and_steps():
    for seed in range(2000):
        index, values = expression(random.Random(seed), 6)

        assert (evaluate(index) == values).all(), seed
        assert index.low <= values.min(), seed
        assert index.high >= values.max(), seed
        assert all(not (values % n).any() for n in (2, 3, 4, 16) if index.is_multiple_of(n)), seed


def test_chains_of_reshapes_and_transposes_match_numpy():
    for seed in range(300):
        chance = random.Random(seed)
        offset, values = flatten(VARIABLES, COUNTS), np.arange(math.prod(COUNTS)).reshape(COUNTS)
        for _ in range(3):
            shape, order = [1] * 4, chance.sample(range(4), 4)
            for factor in 2, 2, 2, 3, 3, 5:
                shape[chance.randrange(4)] *= factor
            point, places, moved = (
                unflatten(offset, shape),
                np.unravel_index(values, shape),
                np.take(shape, order),
            )
            offset = flatten([point[axis] for axis in order], moved.tolist())
            values = np.ravel_multi_index([places[axis] for axis in order], moved)

        assert (evaluate(offset) == values).all(), seed


@pytest.mark.parametrize("shape", [(360,), (24, 15), (2, 2, 3, 2, 5, 3), (5, 8, 9), (1, 10, 1, 36)], ids=str)
def test_a_reshape_costs_nothing(shape):
    offset = flatten(VARIABLES, COUNTS)

    assert flatten(unflatten(offset, shape), shape) == offset


def test_lanes_in_one_row_are_known_to_be_aligned_neighbours():
    points = [unflatten(VARIABLES[2] * 4 + lane, (3, 5, 4)) for lane in range(4)]
    first, *rest = (flatten((column, row, channel), (5, 3, 4)) for row, column, channel in points)

    assert first.is_multiple_of(4)
    assert rest == [first + 1, first + 2, first + 3]
