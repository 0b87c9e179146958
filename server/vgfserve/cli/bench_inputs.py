"""The inputs that `bench` times a model on."""

import math
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from vgfserve.signatures import Declared, Shape, check_names, fits

from .arrays import Array, describe, load_arrays, random_arrays
from .errors import CommandError

_INDEX_TYPES = (np.dtype(np.int32), np.dtype(np.int64))
_SIZES = re.compile(r"[0-9]{1,18}( *[,x] *[0-9]{1,18})*")
_MAX_ELEMENTS = 1 << 32  # no device binds a larger buffer


class _Input(NamedTuple):
    name: str
    dtype: np.dtype[np.generic]
    shape: Shape


def read_inputs(
    files: list[str] | None, specs: Sequence[Declared], shape_options: Sequence[str] = ()
) -> dict[str, Array]:
    """The user's, or else random ones."""
    shapes = _read_shapes(shape_options, specs)
    if not files:
        return random_arrays([_with_shape(spec, shapes.get(spec.name, spec.shape)) for spec in specs])
    arrays = load_arrays(files, specs)
    if any(spec.name in arrays and arrays[spec.name].ndim > len(spec.shape) for spec in specs):
        raise CommandError("give inputs with no batch axis; --batch repeats them")
    for name, shape in shapes.items():
        if name not in arrays or arrays[name].shape != shape:
            held = describe(arrays[name]) if name in arrays else "nothing"
            raise CommandError(
                f"--shape makes input {name!r} {list(shape)}, but the input files hold {held} for it; "
                "give either files or --shape"
            )
    return arrays


def accepted(
    arrays: dict[str, Array], refusal_of: Callable[[dict[str, Array]], str | None], *, are_made_up: bool
) -> dict[str, Array]:
    """Inputs that the model takes. `refusal_of` runs it once, and says why if it refuses them."""
    refusal = refusal_of(arrays)
    indices = {name: np.zeros_like(array) for name, array in arrays.items() if array.dtype in _INDEX_TYPES}
    if refusal and indices and are_made_up:
        arrays = arrays | indices  # nothing declares an index's range, but 0 is in every one
        refusal = refusal_of(arrays)
    if refusal:
        raise CommandError(refusal)
    return arrays


def _read_shapes(options: Sequence[str], specs: Sequence[Declared]) -> dict[str, Shape]:
    by_name = {spec.name: spec for spec in specs}
    shapes: dict[str, Shape] = {}
    for option in options:
        name, shape = _parse_shape(option)
        name = name or _only_input(specs)
        check_names([name], specs, "input", CommandError, complete=False)
        if name in shapes:
            raise CommandError(f"the shape of {name!r} is given twice")
        _check_fit(shape, by_name[name])
        shapes[name] = shape
    return shapes


def _parse_shape(option: str) -> tuple[str, Shape]:
    """The name ends at the last separator, since one such as "input:0" holds another."""
    separator = max(option.rfind("="), option.rfind(":"))
    name, sizes = option[: max(separator, 0)], option[separator + 1 :].strip("[]() ,").lower()
    if not _SIZES.fullmatch(sizes):
        raise CommandError(f"expected --shape NAME=1,3,224,224, with a number for each size, got {option!r}")
    return name.strip(), tuple(map(int, re.split("[,x]", sizes)))


def _only_input(specs: Sequence[Declared]) -> str:
    """The one that a shape with no name is for."""
    names = [spec.name for spec in specs if -1 in spec.shape] or [spec.name for spec in specs]
    if len(names) != 1:
        raise CommandError(f"--shape needs an input's name, as in NAME=1,3,224,224; expected one of {names}")
    return names[0]


def _check_fit(shape: Shape, spec: Declared) -> None:
    if not fits(shape, spec.shape):
        is_batch = fits(shape[1:], spec.shape) or (spec.shape[:1] == (1,) and fits(shape[1:], spec.shape[1:]))
        advice = "; --batch sets the number of rows" if is_batch else ""
        raise CommandError(
            f"--shape {list(shape)} does not fit input {spec.name!r}, which is {describe(spec)}{advice}"
        )
    if math.prod(shape) > _MAX_ELEMENTS:
        raise CommandError(f"--shape {list(shape)} is too large: it has over {_MAX_ELEMENTS:,} elements")


def _with_shape(spec: Declared, shape: Shape) -> _Input:
    if -1 in shape:
        example = ",".join("N" if size < 0 else str(size) for size in shape)
        raise CommandError(
            f"input {spec.name!r} is {describe(spec)}: "
            f"give a .npy file, or --shape {spec.name}={example}, to set its shape"
        )
    return _Input(spec.name, spec.dtype, shape)
