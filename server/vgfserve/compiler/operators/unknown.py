"""Lets the shape rules run before the inputs' sizes are known, so that they check all that they can."""

from __future__ import annotations

from collections.abc import Iterable

from vgfserve.compiler.errors import InvalidGraphError


class UndecidedError(Exception):
    """A rule branched on an unknown size, so the rest of it must wait for the inputs."""


class Unknown:
    """A size that depends on the inputs. So does any sum, product or comparison with it."""

    def _unknown(self, *_: object) -> Unknown:
        return Unknown()

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __neg__ = _unknown
    __floordiv__ = __rfloordiv__ = __mod__ = __rmod__ = bit_count = _unknown
    __lt__ = __le__ = __gt__ = __ge__ = __eq__ = __ne__ = _unknown  # type: ignore[assignment]

    def __bool__(self) -> bool:
        raise UndecidedError

    def __hash__(self) -> int:
        raise UndecidedError

    def __index__(self) -> int:
        raise UndecidedError

    def __repr__(self) -> str:
        return "-1"


def is_known(value: object) -> bool:
    return not isinstance(value, Unknown)


def require(condition: object, message: str) -> None:
    """Refuses the graph if the condition is known to be false."""
    if is_known(condition) and not condition:
        raise InvalidGraphError(message)


def require_all(conditions: Iterable[object], message: str) -> None:
    for condition in conditions:
        require(condition, message)
