"""The inputs that `bench` times a model on."""

from collections.abc import Callable, Sequence

import numpy as np

from vgfserve.signatures import Declared

from .arrays import Array, load_arrays, random_arrays
from .errors import CommandError

_INDEX_TYPES = (np.dtype(np.int32), np.dtype(np.int64))


def read_inputs(files: list[str] | None, specs: Sequence[Declared]) -> dict[str, Array]:
    """The user's, or else random ones."""
    arrays = load_arrays(files, specs) if files else random_arrays(specs)
    if any(spec.name in arrays and arrays[spec.name].ndim > len(spec.shape) for spec in specs):
        raise CommandError("give inputs with no batch axis; --batch repeats them")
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
