"""Receives a model's files piece by piece, straight to disk."""

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple, Self, TypeVar

from vgfserve.serving.blobs import Incoming
from vgfserve.serving.content import Content
from vgfserve.serving.errors import DamagedError, InvalidRequestError, LimitError
from vgfserve.serving.references import check_digest
from vgfserve.serving.settings import MIB, Settings
from vgfserve.serving.store import BoundModule, Manifest, Store

_Result = TypeVar("_Result")

# Modules are read into memory whole, and each takes a file descriptor on its way in.
_MAX_MODULES = 256
_MAX_MODULE_BYTES = 64 * MIB


class File(NamedTuple):
    """A file as the client announces it. One that is not attached must have a digest."""

    size: int
    digest: str = ""
    attached: bool = True


class Upload:
    """Write the attached files' bytes in order: the model's, then the modules'. Then hand it to the service.

    Leaving the `with` block discards whatever did not reach the store.
    """

    def __init__(
        self, store: Store, settings: Settings, model: File, modules: Sequence[tuple[str, File]]
    ) -> None:
        self._store = store
        self._module_names = [name for name, _ in modules]
        self._files = [
            file._replace(digest=check_digest(file.digest)) if file.digest or not file.attached else file
            for file in (model, *(file for _, file in modules))
        ]
        settings.check_model(sum(file.size for file in self._files))
        if len(modules) > _MAX_MODULES or any(file.size > _MAX_MODULE_BYTES for _, file in modules):
            raise LimitError(
                f"the limit on bound modules is {_MAX_MODULES}, of {_MAX_MODULE_BYTES} bytes each"
            )
        self.remaining = sum(file.size for file in self._files if file.attached)
        self._incoming: list[Incoming] = []
        # One thread, so that the clean-up after a cancellation comes after the write that was under way.
        self._thread = ThreadPoolExecutor(1, "vgf-upload")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._thread.submit(self._discard)
        self._thread.shutdown(wait=False)

    async def begin(self) -> list[str]:
        """The digests of files that are neither attached nor stored. If none, room is reserved."""
        return await self._call(self._begin)

    async def write(self, data: bytes | memoryview) -> None:
        if len(data) > self.remaining:
            raise InvalidRequestError("the upload holds more bytes than its files' sizes say")
        self.remaining -= len(data)
        if data:
            await self._call(lambda: self._write(memoryview(data)))

    async def open(self) -> Content:
        if self.remaining:
            raise InvalidRequestError(f"the upload is cut short: {self.remaining} more bytes were expected")
        return await self._call(self._open)

    async def commit(self, content: Content) -> bool:
        """Moves the files into the store, and says whether the model is new there."""
        return await self._call(lambda: self._store.add(content.manifest, self._incoming))

    def _call(self, function: Callable[[], _Result]) -> "asyncio.Future[_Result]":
        future: Future[_Result] = self._thread.submit(function)
        return asyncio.wrap_future(future)

    def _begin(self) -> list[str]:
        missing = []
        for file in self._files:
            try:
                if not file.attached:
                    self._store.blobs.verified(file.digest)
            except DamagedError:
                missing.append(file.digest)
        if not missing:
            for file in self._files:
                if file.attached:
                    self._incoming.append(self._store.reserve(file.size))
        return missing

    def _write(self, data: memoryview) -> None:
        for file in self._incoming:
            room = file.size - file.written
            file.write(data[:room])
            data = data[room:]

    def _open(self) -> Content:
        received = iter(self._incoming)
        digests, paths = [], {}
        for file in self._files:
            if file.attached:
                incoming = next(received)
                digest, path = incoming.digest, incoming.path
                if file.digest not in ("", digest):
                    raise InvalidRequestError(
                        f"a file was announced as {file.digest}, but arrived as {digest}"
                    )
            else:
                digest, path = file.digest, self._store.blobs.verified(file.digest)
            digests.append(digest)
            paths[digest] = path
        modules = tuple(map(BoundModule, self._module_names, digests[1:]))
        for module in modules:
            if paths[module.digest].stat().st_size > _MAX_MODULE_BYTES:
                raise LimitError(f"the limit on a bound module is {_MAX_MODULE_BYTES} bytes")
        return Content(Manifest(digests[0], modules), paths)

    def _discard(self) -> None:
        for file in self._incoming:
            file.close()
