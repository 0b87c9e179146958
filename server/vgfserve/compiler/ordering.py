"""Puts things after those that they depend on."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TypeVar

T = TypeVar("T", bound=Hashable)


def dependencies_first(roots: Iterable[T], dependencies: Callable[[T], Sequence[T]]) -> list[T]:
    """The roots and all that they depend on. Roots that are in order already stay so."""
    order: dict[T, None] = {}
    # Iterative, as graphs can be deeper than Python's stack.
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        item, expanded = stack.pop()
        if item in order:
            continue
        if expanded:
            order[item] = None
        else:
            stack.append((item, True))
            stack.extend((other, False) for other in reversed(dependencies(item)))
    return list(order)
