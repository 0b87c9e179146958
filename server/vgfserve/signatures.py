"""Checks a call's arguments against what a model declares.

The runtime and the front end share these rules and their messages. Each passes the type of error to raise.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, Protocol, TypeAlias

import numpy as np

Shape: TypeAlias = tuple[int, ...]


class Typed(Protocol):
    @property
    def dtype(self) -> np.dtype[Any]: ...
    @property
    def shape(self) -> Shape: ...


class Declared(Typed, Protocol):
    """An input or output. A size of -1 is dynamic."""

    @property
    def name(self) -> str: ...


def describe(dtype: np.dtype[Any], shape: Shape) -> str:
    return f"{dtype.name}{list(shape)}"


def fits(shape: Shape, declared: Shape) -> bool:
    return len(shape) == len(declared) and all(
        size == wanted or (wanted == -1 and size > 0) for size, wanted in zip(shape, declared, strict=True)
    )


def check_names(
    names: Collection[str], declared: Sequence[Declared], side: str, error: type[Exception], *, complete: bool
) -> None:
    expected = [each.name for each in declared]
    faults = [f"there is no {side} {name!r}" for name in names if name not in expected]
    if complete:
        faults += [f"{side} {name!r} is missing" for name in expected if name not in names]
    if faults:
        listed = ", ".join(f"{each.name!r} {describe(each.dtype, each.shape)}" for each in declared)
        raise error(f"{faults[0]}; expected {listed or 'none'}")


def check_inputs(
    inputs: Mapping[str, Typed], declared: Sequence[Declared], error: type[Exception]
) -> tuple[int | None, dict[str, Shape]]:
    """The length of the extra leading axis, if there is one, and each input's shape without it."""
    check_names(inputs, declared, "input", error, complete=True)
    leading: dict[str, int | None] = {}
    shapes = {}
    for wanted in declared:
        given = inputs[wanted.name]
        if not (found := _rows_and_shape(given, wanted)):
            raise error(
                f"input {wanted.name!r} is {describe(given.dtype, given.shape)}; expected "
                f"{describe(wanted.dtype, wanted.shape)}, or a batch of those along a leading axis"
            )
        leading[wanted.name], shapes[wanted.name] = found
    if len(set(leading.values())) > 1:
        axes = ", ".join(f"{name!r} has {rows or 'none'}" for name, rows in leading.items())
        raise error(f"a batch needs a leading axis of one length on every input, but {axes}")
    return next(iter(leading.values()), None), shapes


def describe_signature(method: str, arguments: Sequence[Typed], results: Sequence[Typed]) -> str:
    takes, gives = (", ".join(describe(x.dtype, x.shape) for x in side) for side in (arguments, results))
    return f"{method}({takes}) -> ({gives})"


def argument_fault(arguments: Sequence[Typed], declared: Sequence[Typed], *, may_batch: bool) -> str | None:
    """What is wrong with a method's arguments, which go by position. Report it with the signature."""
    if len(arguments) != len(declared):
        return f"expected {len(declared)} argument{'s' * (len(declared) != 1)}, got {len(arguments)}"
    leading = []
    for position, (given, wanted) in enumerate(zip(arguments, declared, strict=True)):
        found = _rows_and_shape(given, wanted)
        if not found or (found[0] and not may_batch):
            return (
                f"argument {position} is {describe(given.dtype, given.shape)}, but "
                f"{describe(wanted.dtype, wanted.shape)} is expected"
                + (", since a sequence takes no batch axis" if found else "")
            )
        leading.append(found[0])
    if len(set(leading)) > 1:
        axes = ", ".join(str(rows or "none") for rows in leading)
        return f"a batch needs a leading axis of one length on every argument, but they have {axes}"
    return None


def _rows_and_shape(given: Typed, wanted: Typed) -> tuple[int | None, Shape] | None:
    """The length of any extra leading axis, and the shape without it; or None if it does not fit."""
    shape = tuple(given.shape)
    rows = shape[0] if len(shape) > len(wanted.shape) else None
    own = shape if rows is None else shape[1:]
    if rows == 0 or not fits(own, wanted.shape) or given.dtype.newbyteorder("=") != wanted.dtype:
        return None
    return rows, own


def executable_key(text: str, names: Collection[str]) -> str | int:
    """On the wire and the command line, an executable goes by its name or, failing that, its index."""
    return int(text) if text not in names and text.isdecimal() and len(text) < 10 else text
