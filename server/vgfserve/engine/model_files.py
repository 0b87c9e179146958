"""A model's files, opened."""

import mmap
import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import BinaryIO

from vgfserve.errors import InvalidRequestError, PreconditionError
from vgfserve.protocol.engine import Device, StagedFiles
from vgfserve.protocol.models import FORWARD, RUN, Description, Executable, Method
from vgfserve.protocol.tensors import TensorSpec
from vgfserve.runtime import ModuleImplementation, Resource, Workload, hosting
from vgfserve.store.manifests import Manifest
from vgfserve.store.references import Reference
from vgfserve.store.store import StoreReader


class ModelFiles:
    """They can be read for as long as this is open, whatever becomes of the store. Opening them blocks."""

    def __init__(self, store: StoreReader, digest: str, staged: StagedFiles | None = None) -> None:
        paths: Mapping[str, Path] = {}
        if staged:
            manifest, paths = Manifest.decode(staged.manifest), staged.paths
        else:
            store.find(Reference(digest=digest))
            manifest = store.manifests.read(digest)
        contents = {}
        for blob in {module.digest for module in manifest.modules}:
            with store.blobs.open(blob, paths.get(blob)) as file:
                contents[blob] = file.read()
        self.digest = digest
        self.module_code = {module.name: contents[module.digest] for module in manifest.modules}
        self.file = store.blobs.open(manifest.file, paths.get(manifest.file))
        self._blobs = store.blobs
        self._file_digest = manifest.file
        try:
            sizes = {blob: len(code) for blob, code in contents.items()}
            self.size = sum((sizes | {manifest.file: os.fstat(self.file.fileno()).st_size}).values())
            self.workload, self.release_pages = map_workload(self.file)
            _check_modules(self.workload, [module.name for module in manifest.modules])
            self.modules = implementations(self.module_code)
            self.is_whole_program = hosting.is_whole_program(self.workload)
            self._signatures = dict(self.workload.methods)
            if not self.is_whole_program or FORWARD in self._signatures:
                self._signatures[RUN] = hosting.signature(self.workload)
            self._steps = {name: hosting.outline(self.workload, name) for name in self._signatures}
            self.has_shaders = any(not step.is_graph for steps in self._steps.values() for step in steps)
        except BaseException:
            self.file.close()
            raise

    def verify(self) -> None:
        """Call before reading the mapped file, which may have been changed or cut short since it was opened.

        Reading past its new end would kill the process. It blocks.
        """
        self._blobs.verify(self._file_digest, self.file)

    def queue_name(self, method: str) -> str:
        """RUN for a method that is also what `run` runs, so that their requests share batches."""
        signature = self._signatures.get(method)
        return RUN if signature and signature is self._signatures.get(RUN) else method

    def describe(self, device: Device, max_batch_size: int) -> Description:
        workload, backend = self.workload, device.backend
        methods = {
            name: Method(
                tuple(map(_spec, signature.arguments)),
                tuple(map(_spec, signature.results)),
                tuple(Executable(*step) for step in self._steps[name]),
                batchable=max_batch_size > 1 and hosting.is_batchable(workload, backend, name),
            )
            for name, signature in self._signatures.items()
        }
        state = tuple(TensorSpec(each.name, each.dtype, each.shape) for each in workload.state)
        metadata, warnings = dict(workload.metadata), hosting.warnings(workload, backend)
        return Description(self.digest, self.size, methods, state, metadata, warnings, device.precision)

    def close(self) -> None:
        """The mapping goes with the last object that refers to the workload."""
        self.file.close()


def map_workload(file: BinaryIO) -> tuple[Workload, Callable[[], None]]:
    """The workload, and a function that gives up the pages read so far. They come back when next read.

    Without that, a process would keep the whole file resident beside the device's copy of the weights.
    """
    if not os.fstat(file.fileno()).st_size:
        raise InvalidRequestError("the model's file is empty, so it is not a VGF")
    mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    return Workload.from_vgf(memoryview(mapping)), partial(mapping.madvise, mmap.MADV_DONTNEED)


def implementations(module_code: Mapping[str, bytes]) -> dict[str, ModuleImplementation]:
    return {name: ModuleImplementation.from_bytes(code) for name, code in module_code.items()}


def _spec(resource: Resource) -> TensorSpec:
    known = resource.quantization
    scale, zero_point = (known.scale, known.zero_point) if known else (None, None)
    return TensorSpec(resource.name, resource.dtype, resource.shape, scale, zero_point)


def _check_modules(workload: Workload, bound: Sequence[str]) -> None:
    placeholders = {module.name for module in workload.placeholder_modules}
    for name in bound:
        if name not in placeholders:
            raise InvalidRequestError(
                f"the model has no placeholder module {name[:80]!r}; it has {sorted(placeholders)}"
            )
        if bound.count(name) > 1:
            raise InvalidRequestError(f"module {name!r} is bound twice")
    if missing := sorted(placeholders.difference(bound)):
        raise PreconditionError(f"placeholder module {missing[0]!r} has no code; bind it when uploading")
