"""The table of ATen operators, which the files of operators/ fill, and how a lowering is called."""

import typing
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from types import UnionType
from typing import Any, NamedTuple, TypeVar

from vgfserve.compiler.aten.tensor import Tensor
from vgfserve.compiler.aten.types import Declared
from vgfserve.compiler.errors import InvalidGraphError, UnsupportedGraphError

# None stands for a result that is not computed. The program is refused if it uses that one.
Results = Tensor | Sequence[Tensor | None]

_Function = TypeVar("_Function", bound=Callable[..., Results])


class Check(NamedTuple):
    is_bad: Tensor
    message: str


@dataclass
class Call:
    """One use of an operator."""

    operator: str
    results: tuple[Declared, ...]
    checks: list[Check] = field(default_factory=list)

    @property
    def result(self) -> Declared:
        return self.results[0]

    def check(self, is_bad: Tensor, message: str) -> None:
        """Fails each request for which any element is true. Its kernels still run, so they must be safe."""
        if is_bad.size:
            self.checks.append(Check(is_bad, message))

    def refuse(self, reason: str) -> UnsupportedGraphError:
        """For a valid form that cannot run. Say what to change; the operator's name is added."""
        return UnsupportedGraphError(reason)


@dataclass(frozen=True)
class Lowering:
    function: Callable[..., Results]

    @cached_property
    def parameters(self) -> dict[str, Any]:
        """The annotations of the operator's own arguments, without its `out` tensors."""
        hints = typing.get_type_hints(self.function)
        del hints["return"]
        return dict(list(hints.items())[1:])

    def apply(self, call: Call, arguments: Sequence[Any]) -> Sequence[Tensor | None]:
        for (name, annotation), value in zip(self.parameters.items(), arguments, strict=True):
            if not _fits(value, annotation):
                raise InvalidGraphError(f"its argument {name!r} cannot be {value!r:.80}")
        try:
            results = self.function(call, *arguments)
        except (ArithmeticError, LookupError, ValueError) as error:
            # PyTorch checked each call when it was exported, so lowerings need not repeat all its rules.
            raise InvalidGraphError(f"its arguments do not fit each other ({error})") from error
        return [results] if isinstance(results, Tensor) else results


LOWERINGS: dict[str, Lowering] = {}
REFUSED: dict[str, str] = {}  # operators that can never run, each with the reason and what to do instead


def lowering(*operators: str) -> Callable[[_Function], _Function]:
    """For a function of a `Call` and the operator's arguments, which are checked against its annotations.

    Lists arrive as tuples. Results are cast to their declared types, as the `out` forms do. An operator whose
    name ends in an underscore also writes its result to its first argument.
    """

    def register(function: _Function) -> _Function:
        for operator in operators:
            assert operator not in LOWERINGS, f"{operator} has two lowerings"
            LOWERINGS[operator] = Lowering(function)
        return function

    return register


def refused(reason: str, *operators: str) -> None:
    REFUSED.update(dict.fromkeys(operators, reason))


def _fits(value: Any, annotation: Any) -> bool:
    origin, members = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (UnionType, typing.Union):
        return any(_fits(value, member) for member in members)
    if origin in (Sequence, tuple):
        return isinstance(value, tuple) and all(_fits(item, members[0]) for item in value)
    return isinstance(value, int | float if annotation is float else annotation)
