"""Tensors in .npy and .npz files. NumPy cannot store bf16 or fp8, so files hold their bit patterns."""

import zipfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vgfserve.signatures import Declared, Typed, check_names

from .errors import CommandError

Array = NDArray[Any]


def describe(array: Typed) -> str:
    return f"{array.dtype}[{', '.join('?' if size < 0 else str(size) for size in array.shape)}]"


def _is_from_ml_dtypes(dtype: np.dtype[Any]) -> bool:
    return dtype.type.__module__ == "ml_dtypes"


def _read(path: Path) -> Array | dict[str, Array]:
    with path.open("rb") as file:
        try:
            content = np.load(file)
            if isinstance(content, np.ndarray):
                return content
            return {name: np.asarray(content[name]) for name in content.files}
        except Exception as error:  # NumPy, zipfile, zlib and the header's parser each have their own
            # NumPy takes any other kind of file for a pickle, and would advise loading it as one.
            reason = "expected an array of numbers from np.save" if "pickle" in str(error) else error
            raise CommandError(f"{path} is not a readable .npy or .npz file: {reason}") from None


def _as_expected(array: Array, dtype: np.dtype[Any]) -> Array:
    array = array.astype(array.dtype.newbyteorder("="), order="C", copy=False)
    is_bits = _is_from_ml_dtypes(dtype) and array.dtype.kind in "uV" and array.itemsize == dtype.itemsize
    return array.view(dtype) if is_bits else array


def load_arrays(arguments: Iterable[str] | None, specs: Sequence[Declared]) -> dict[str, Array]:
    """Read NAME=FILE.npy, FILE.npz and FILE.npy arguments. Unnamed arrays fill the free `specs` in order."""
    dtypes = {spec.name: spec.dtype for spec in specs}
    named: list[tuple[str, Array]] = []
    unnamed: list[Array] = []
    for argument in arguments or ():
        name, _, file = ("", "", argument) if Path(argument).exists() else argument.partition("=")
        name, path = (name, Path(file).expanduser()) if file else ("", Path(argument))
        content = _read(path)
        if not isinstance(content, dict):
            content = {name: content}
        elif name:
            raise CommandError(f"{path} names its own arrays; give it without '{name}='")
        elif list(content) == [f"arr_{index}" for index in range(len(content))]:  # np.savez(file, a, b)
            unnamed += content.values()
            continue
        named += [(key, array) for key, array in content.items() if key]
        unnamed += [array for key, array in content.items() if not key]
    free = [name for name in dtypes if name not in dict(named)]
    if len(unnamed) > len(free):
        raise CommandError(f"got {len(named) + len(unnamed)} arrays, but expected only {list(dtypes)}")
    arrays: dict[str, Array] = {}
    for name, array in (*named, *zip(free, unnamed, strict=False)):
        if name not in dtypes:
            raise CommandError(f"the model has no {name!r}; expected {list(dtypes)}")
        if name in arrays:
            raise CommandError(f"{name!r} is given twice")
        arrays[name] = _as_expected(array, dtypes[name])
    return arrays


def in_order(arrays: Mapping[str, Array], specs: Sequence[Declared]) -> list[Array]:
    """As the arguments of a call."""
    check_names(arrays, specs, "input", CommandError, complete=True)
    return [arrays[spec.name] for spec in specs]


def save_arrays(path: Path, arrays: Mapping[str, Array]) -> None:
    """Write one array to a .npy file, or any number to an .npz file."""
    stored = {
        name: array.view(f"u{array.itemsize}") if _is_from_ml_dtypes(array.dtype) else array
        for name, array in arrays.items()
    }
    if path.suffix.lower() == ".npy":
        (array,) = stored.values()
        with path.open("wb") as file:
            np.save(file, array)
        return
    # np.savez takes names as keywords, so it cannot store a tensor called "file".
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in stored.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array)


def random_arrays(specs: Iterable[Declared]) -> dict[str, Array]:
    """Seeded inputs for timing. Integers are small and positive, since some are indices."""
    random = np.random.default_rng(0)
    arrays = {}
    for spec in specs:
        scale = {"b": 2, "i": 100, "u": 100}.get(spec.dtype.kind)
        values = random.integers(0, scale, spec.shape) if scale else random.random(spec.shape, np.float32)
        arrays[spec.name] = values.astype(spec.dtype)
    return arrays
