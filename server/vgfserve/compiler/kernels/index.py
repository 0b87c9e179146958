"""Symbolic integer indices.

An index is a sum of atoms with constant coefficients. Knowing each atom's range lets most of the divisions
in a reshape cancel, drops bounds checks that cannot fail, and shows when several indices are aligned
neighbours, which is how kernels come to use wide loads.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Sequence
from typing import Any, Literal
from weakref import WeakValueDictionary


class Atom:
    """A value of the shader (`number` is its id), or a non-negative index divided by or modulo `number`."""

    __slots__ = ("__weakref__", "_hash", "high", "key", "kind", "low", "number", "operand")

    def __init__(
        self,
        kind: Literal["value", "quotient", "remainder"],
        number: int,
        low: int,
        high: int,
        operand: Index | None,
    ) -> None:
        self.kind, self.number, self.low, self.high, self.operand = kind, number, low, high, operand
        # Atoms sort by their newest value, so sums start with the terms that do not change in a loop.
        self.key: tuple[Any, ...]
        if operand is None:
            self.key = (number, "", low, high)
        else:
            terms = tuple((atom.key, coefficient) for atom, coefficient in operand.terms)
            self.key = (terms[-1][0][0], kind, number, operand.constant, terms)
        self._hash = hash((kind, number, low, high, operand))

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Atom) and self.key == other.key


Terms = tuple[tuple[Atom, int], ...]

# A chain of views uses each index several times, so walking an atom's tree takes exponential time.
# Equal atoms are therefore one object, at which comparisons stop.
_atoms: WeakValueDictionary[tuple[str, int, Index], Atom] = WeakValueDictionary()


class Index:
    """Division rounds down, as Python's does. `low` and `high` are inclusive bounds."""

    __slots__ = ("_hash", "constant", "high", "low", "terms")

    def __init__(self, constant: int = 0, terms: Terms = ()) -> None:
        self.constant = low = high = constant
        self.terms = terms
        for atom, coefficient in terms:
            low += coefficient * (atom.low if coefficient > 0 else atom.high)
            high += coefficient * (atom.high if coefficient > 0 else atom.low)
        self.low, self.high = low, high
        self._hash = hash((constant, terms))

    @staticmethod
    def of(atom: Atom) -> Index:
        return Index(atom.low) if atom.low == atom.high else Index(0, ((atom, 1),))

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Index) and self.constant == other.constant and self.terms == other.terms

    def __add__(self, other: Index | int) -> Index:
        if isinstance(other, int):
            return Index(self.constant + other, self.terms) if other else self
        return Index(self.constant + other.constant, _collect(self.terms + other.terms))

    def __sub__(self, other: Index | int) -> Index:
        return self + other * -1

    def __mul__(self, factor: int) -> Index:
        if factor in (0, 1):
            return self if factor else ZERO
        return Index(self.constant * factor, tuple((atom, scale * factor) for atom, scale in self.terms))

    def __floordiv__(self, divisor: int) -> Index:
        return _divide(self, divisor)[0]

    def __mod__(self, divisor: int) -> Index:
        return _divide(self, divisor)[1]

    def __divmod__(self, divisor: int) -> tuple[Index, Index]:
        return _divide(self, divisor)

    @property
    def step(self) -> int:
        """The index changes only by multiples of this; 0 if it is constant."""
        return math.gcd(*(coefficient for _, coefficient in self.terms))

    def is_multiple_of(self, number: int) -> bool:
        return self.step % number == self.constant % number == 0


ZERO = Index()
Point = tuple[Index, ...]


@functools.lru_cache(maxsize=4096)
def _collect(terms: Terms) -> Terms:
    total: dict[Atom, int] = {}
    for atom, coefficient in terms:
        total[atom] = total.get(atom, 0) + coefficient
    return tuple(sorted((term for term in total.items() if term[1]), key=lambda term: term[0].key))


def _split(index: Index, divisor: int) -> tuple[Index, Index]:
    """(whole, rest) with index = whole * divisor + rest, and the least value of rest in [0, divisor)."""
    rest = Index(index.constant, tuple(term for term in index.terms if term[1] % divisor))
    shift = rest.low // divisor
    whole = tuple(
        (atom, coefficient // divisor) for atom, coefficient in index.terms if coefficient % divisor == 0
    )
    return Index(shift, whole), rest - shift * divisor


def _derived(kind: Literal["quotient", "remainder"], operand: Index, divisor: int, high: int) -> Index:
    return Index.of(_atoms.setdefault((kind, divisor, operand), Atom(kind, divisor, 0, high, operand)))


@functools.lru_cache(maxsize=16384)
def _divide(index: Index, divisor: int) -> tuple[Index, Index]:
    whole, rest = _split(index, divisor)
    if rest.high < divisor:
        return whole, rest
    # If rest = factor * upper + lower with lower < factor, then lower plays no part in the quotient.
    for factor in sorted(
        {math.gcd(divisor, coefficient) for _, coefficient in rest.terms} - {1}, reverse=True
    ):
        upper, lower = _split(rest, factor)
        if lower.high < factor:
            quotient, remainder = _divide(upper, divisor // factor)
            return whole + quotient, remainder * factor + lower

    quotient = _derived("quotient", rest, divisor, rest.high // divisor)
    remainder = _derived("remainder", rest, divisor, divisor - 1)
    (atom, coefficient), *others = rest.terms
    if atom.operand is not None and (coefficient, rest.constant, others) == (1, 0, []):
        if atom.kind == "quotient":
            quotient = atom.operand // (atom.number * divisor)
        elif atom.number % divisor == 0:
            quotient, remainder = atom.operand // divisor % (atom.number // divisor), atom.operand % divisor
    return whole + quotient, remainder


@functools.lru_cache(maxsize=4096)
def _rejoin(terms: Terms) -> Index:
    """Replaces x // d * d + x % d with x."""
    coefficients = dict(terms)
    for atom, coefficient in terms:
        if atom.kind == "remainder" and atom.operand is not None:
            quotient = atom.operand // atom.number
            scale = coefficient * atom.number
            if all(coefficients.get(part) == factor * scale for part, factor in quotient.terms):
                joined = Index(0, terms) - quotient * scale + (atom.operand - Index.of(atom)) * coefficient
                return _rejoin(joined.terms) + joined.constant
    return Index(0, terms)


def dot(point: Iterable[Index], strides: Iterable[int]) -> Index:
    terms: list[tuple[Atom, int]] = []
    constant = 0
    for index, stride in zip(point, strides, strict=True):
        constant += index.constant * stride
        terms += [(atom, coefficient * stride) for atom, coefficient in index.terms]
    return _rejoin(_collect(tuple(terms))) + constant


def flatten(point: Sequence[Index], shape: Sequence[int]) -> Index:
    return dot(point, (math.prod(shape[axis + 1 :]) for axis in range(len(shape))))


def unflatten(offset: Index, shape: Sequence[int]) -> Point:
    """The point at a row-major offset, which must lie inside the shape."""
    point = [ZERO] * len(shape)
    axes = [axis for axis, size in enumerate(shape) if size > 1]
    for axis in axes[:0:-1]:
        offset, point[axis] = divmod(offset, shape[axis])
    if axes:
        point[axes[0]] = offset
    return tuple(point)
