"""A model's files, opened: what it takes and gives, whatever its name."""

import hashlib
import math
import mmap
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from vgfserve.runtime import ModuleImplementation, Resource, Workload
from vgfserve.runtime.hosting import trial_workload
from vgfserve.serving.errors import DamagedError, InvalidRequestError, PreconditionError
from vgfserve.serving.references import digest_hex
from vgfserve.serving.settings import Settings
from vgfserve.serving.store import Manifest

Shape: TypeAlias = tuple[int, ...]
Header: TypeAlias = tuple[str, np.dtype[Any], Shape]
# Each input's shape without the batch axis, in the model's order. Empty unless the model is dynamic.
Shapes: TypeAlias = tuple[tuple[str, Shape], ...]

_REMEMBERED = 256  # clients choose the shapes of a dynamic model, so what is kept by shape needs a bound


class Tensor(NamedTuple):
    name: str
    dtype: np.dtype[Any]
    shape: Shape
    data: bytes | memoryview  # flat, dense and row-major


class TensorSpec(NamedTuple):
    name: str
    dtype: np.dtype[Any]
    shape: Shape  # -1 is dynamic
    scale: float | None
    zero_point: int | None

    @property
    def static_bytes(self) -> int:
        """0 if the shape is dynamic."""
        return 0 if -1 in self.shape else math.prod(self.shape) * self.dtype.itemsize


@dataclass(frozen=True, slots=True)
class Layout:
    """What the checks found out about a request, apart from its bytes. Like requests share one."""

    inputs: tuple[tuple[str, int], ...]  # names and bytes a row, in the request's order
    outputs: tuple[str, ...]
    rows: int
    has_batch_axis: bool
    shapes: Shapes
    input_bytes: int
    output_bytes: int  # leaving out those whose shape is dynamic


def _spec(resource: Resource) -> TensorSpec:
    known = resource.quantization
    scale, zero_point = (known.scale, known.zero_point) if known else (None, None)
    return TensorSpec(resource.name, resource.dtype, resource.shape, scale, zero_point)


def read_push_constants(workload: Workload, payloads: Mapping[str, bytes]) -> dict[int, bytes]:
    """Checks payloads whose keys came as text: an executable's name or, failing that, its index."""
    names = {step.name for step in workload.executables}
    keyed: dict[str | int, bytes] = {
        int(key) if key not in names and key.isdecimal() and len(key) < 10 else key: payload
        for key, payload in payloads.items()
    }
    return workload.check_push_constants(keyed)


class Content:
    """Opening and `verify` block; the rest belongs to the event loop."""

    def __init__(self, manifest: Manifest, paths: Mapping[str, Path]) -> None:
        """`paths` locates each of the manifest's files, by digest."""
        self.manifest = manifest
        self.digest = manifest.digest
        self.damaged = False
        self.batchable: bool | None = None  # depends on the device too, so the cache fills it in
        self.built: set[tuple[Shapes, int]] = set()  # shapes and batch sizes that this process has compiled
        self._layouts: dict[object, Layout] = {}

        with paths[manifest.file].open("rb") as file:
            if not os.fstat(file.fileno()).st_size:
                raise InvalidRequestError("the model's file is empty, so it is not a VGF")
            self._mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        self.workload = Workload.from_vgf(memoryview(self._mapping))
        self.size = sum(paths[digest].stat().st_size for digest in manifest.blobs)
        self.inputs = tuple(map(_spec, self.workload.inputs))
        self.outputs = tuple(map(_spec, self.workload.outputs))
        self.has_shaders = not self.workload.graph_only
        self.takes_push_constants = any(step.push_constant_size for step in self.workload.executables)
        self._check_modules()
        self.modules = {
            module.name: ModuleImplementation.from_bytes(paths[module.digest].read_bytes())
            for module in manifest.modules
        }

    def verify(self) -> None:
        """Weights are read from the mapped file at each compilation, so each is preceded by this check."""
        # Reading past the end of a file that has shrunk would kill the process.
        whole = self._mapping.size() == len(self._mapping)
        if not whole or hashlib.sha256(self._mapping).hexdigest() != digest_hex(self.manifest.file):
            self.damaged = True
            raise DamagedError.mismatch(self.manifest.file)

    def trial_workload(self) -> Workload:
        """With one workgroup for each shader, so that a run is brief even if zeros make no sense to it."""
        return trial_workload(self.workload)

    def remember_built(self, shapes: Shapes, size: int) -> None:
        if len(self.built) >= _REMEMBERED:
            self.built.clear()
        self.built.add((shapes, size))

    def layout(
        self,
        headers: tuple[Header, ...],
        outputs: tuple[str, ...],
        settings: Settings,
        sent: int | None = None,
    ) -> Layout:
        """Checks a request's names, types, shapes and sizes.

        No outputs means all. If `sent` is given, only that many of the headers come with data.
        """
        layout = self._layouts.get((headers, outputs, sent))
        if layout is None:
            layout = self._check(headers, outputs, settings, sent)
            if len(self._layouts) >= _REMEMBERED:
                self._layouts.clear()
            self._layouts[headers, outputs, sent] = layout
        return layout

    def _check_modules(self) -> None:
        placeholders = {module.name for module in self.workload.placeholder_modules}
        bound = [module.name for module in self.manifest.modules]
        for name in bound:
            if name not in placeholders:
                raise InvalidRequestError(
                    f"the model has no placeholder module {name[:80]!r}; it has {sorted(placeholders)}"
                )
            if bound.count(name) > 1:
                raise InvalidRequestError(f"module {name!r} is bound twice")
        if missing := sorted(placeholders.difference(bound)):
            raise PreconditionError(f"placeholder module {missing[0]!r} has no code; bind it when uploading")

    def _check(
        self, headers: tuple[Header, ...], outputs: tuple[str, ...], settings: Settings, sent: int | None
    ) -> Layout:
        arrays = {}
        for name, dtype, shape in headers:
            if name in arrays:
                raise InvalidRequestError(f"input {name[:80]!r} is given twice")
            try:
                # Stands for the tensor without taking its memory.
                arrays[name] = np.broadcast_to(np.zeros((), dtype), shape)
            except ValueError:
                raise InvalidRequestError(
                    f"input {name[:80]!r} has the impossible shape {list(shape[:32])}"
                ) from None
        batch, shapes = self.workload.check_inputs(arrays)
        if batch == 0:
            raise InvalidRequestError("expected a batch of at least one row, got none")
        rows = batch or 1

        known = {spec.name: spec for spec in self.outputs}
        if unknown := [name for name in outputs if name not in known]:
            raise InvalidRequestError(
                f"there is no output {unknown[0][:80]!r}; expected any of {list(known)}"
            )
        wanted = tuple(dict.fromkeys(outputs or known))
        output_sizes = {name: rows * known[name].static_bytes for name in wanted}
        input_sizes = {name: array.nbytes for name, array in list(arrays.items())[:sent]}
        for name, size in (*input_sizes.items(), *output_sizes.items()):
            settings.check_tensor(name, size)
        return Layout(
            inputs=tuple((name, size // rows) for name, size in input_sizes.items()),
            outputs=wanted,
            rows=rows,
            has_batch_axis=batch is not None,
            shapes=tuple((spec.name, shapes[spec.name]) for spec in self.inputs if self.workload.dynamic),
            input_bytes=sum(input_sizes.values()),
            output_bytes=sum(output_sizes.values()),
        )
