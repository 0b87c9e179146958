"""A model's files on their way to the server."""

import hashlib
import os
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import TypeAlias

from . import _wire
from ._generated import workload_service_pb2 as pb

Source: TypeAlias = str | os.PathLike[str] | bytes | bytearray | memoryview
Progress: TypeAlias = Callable[[int, int], object]


def _read(source: Source) -> bytes:
    if isinstance(source, str | os.PathLike):
        return Path(source).read_bytes()
    return source if isinstance(source, bytes) else memoryview(source).tobytes()


class ModelFiles:
    """The bytes of a model and of its bound modules, with their digests."""

    def __init__(self, source: Source, modules: Mapping[str, Source] | None) -> None:
        self._module_names = list(modules or {})
        self._contents = [_read(each) for each in (source, *(modules or {}).values())]
        self.digests = [f"sha256:{hashlib.sha256(content).hexdigest()}" for content in self._contents]

    def attach(self, wanted: Collection[str]) -> tuple[pb.ModelFiles, list[bytes]]:
        """Describe every file, and return the contents of those whose digest is `wanted`."""
        files = [
            pb.File(size_bytes=len(content), digest=digest, attached=digest in wanted)
            for content, digest in zip(self._contents, self.digests, strict=True)
        ]
        named = zip(self._module_names, files[1:], strict=True)
        modules = [pb.BoundModule(name=name, file=file) for name, file in named]
        attached = [content for content, file in zip(self._contents, files, strict=True) if file.attached]
        return pb.ModelFiles(model=files[0], modules=modules), attached

    def upload_messages(
        self, name: str, wanted: Collection[str], progress: Progress | None
    ) -> Iterator[bytes]:
        files, attached = self.attach(wanted)
        messages = _wire.serialize(pb.UploadModelRequest(name=name, files=files), attached)
        total = sum(map(len, attached))
        return _reporting(messages, total, progress) if progress and total else messages


def _reporting(messages: Iterator[bytes], total: int, progress: Progress) -> Iterator[bytes]:
    for count, message in enumerate(messages, 1):
        yield message
        progress(min(count * _wire.CHUNK_BYTES, total), total)


class InlineModel:
    """A model that travels with each stream that runs it, and is not registered.

    Reuse the object: `run` then reuses the stream, and sends the files only when it opens another.
    """

    def __init__(self, source: Source, *, modules: Mapping[str, Source] | None = None) -> None:
        self._files = ModelFiles(source, modules)
