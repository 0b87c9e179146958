"""What can be wrong with a workload, or with the way it is used."""

import operator
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from types import UnionType

from vgfserve.compiler.errors import BudgetExceededError, InvalidGraphError, UnsupportedGraphError
from vgfserve.pte import PteFormatError
from vgfserve.spirv.glslang import MissingCompilerError
from vgfserve.spirv.module import SpirvError
from vgfserve.tracebacks import detached
from vgfserve.vgf import VgfFormatError


class WorkloadError(Exception):
    """The base of the errors below. Failures of the device are `DeviceError`s instead."""


class InvalidWorkloadError(WorkloadError):
    """The file, a graph or a shader is malformed, or they do not fit each other."""


class InvalidInputError(WorkloadError):
    """A request's names, types, shapes or push constants are not what the workload takes."""


class MissingModuleError(WorkloadError):
    """A placeholder module has no implementation."""


class UnsupportedError(WorkloadError):
    """The workload may be valid, but this device, back end or installation cannot run it."""


class LimitExceededError(WorkloadError):
    """The workload needs more than the caller's `Limits` allow."""


class UsageError(WorkloadError):
    """The library was called in the wrong order, or with objects that do not belong together."""


def expect(value: object, kind: type | UnionType, advice: str) -> None:
    """For arguments where a path, a name or source text is an easy mistake."""
    if not isinstance(value, kind):
        raise UsageError(f"{advice}, not a {type(value).__name__}")


def integers(values: Iterable[int], what: str) -> tuple[int, ...]:
    """As Python's own: NumPy's would overflow in the compiler, and a float would fail far from its source."""
    try:
        return tuple(map(operator.index, values))
    except TypeError:
        raise UsageError(f"give {what} in whole numbers, not as {values!r}") from None


_TRANSLATIONS: tuple[tuple[type[Exception], type[WorkloadError]], ...] = (
    (BudgetExceededError, LimitExceededError),
    (UnsupportedGraphError, UnsupportedError),
    (MissingCompilerError, UnsupportedError),
    (InvalidGraphError, InvalidWorkloadError),
    (SpirvError, InvalidWorkloadError),
    (VgfFormatError, InvalidWorkloadError),
    (PteFormatError, InvalidWorkloadError),
)


@contextmanager
def translating(subject: str = "") -> Iterator[None]:
    """Turn the errors of the packages below this one into its own, saying what they are about."""
    try:
        yield
    except Exception as error:
        for internal, public in _TRANSLATIONS:
            if isinstance(error, internal):
                raise public(f"{subject}: {error}" if subject else str(error)) from detached(error)
        raise
