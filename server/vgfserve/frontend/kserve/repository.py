"""Triton's model-repository calls."""

import re
from typing import Any

from vgfserve.errors import InvalidRequestError
from vgfserve.frontend.backend import Backend
from vgfserve.frontend.status import reports_errors
from vgfserve.protocol.control import File

from ._generated import inference_pb2 as pb
from .lookup import name_of

_FILE_KEY = re.compile(r"file:([1-9][0-9]{0,17})/[^/]+")


class Repository:
    def __init__(self, backend: Backend) -> None:
        self._models = backend.models
        self._streams = backend.streams

    @reports_errors
    async def RepositoryIndex(
        self, request: pb.RepositoryIndexRequest, context: Any
    ) -> pb.RepositoryIndexResponse:
        response = pb.RepositoryIndexResponse()
        models, broken, unloaded = await self._models.listing()
        for model in models:
            entry = {"name": name_of(model), "version": str(model.id.version)}
            if model.id.name not in unloaded:
                response.models.add(**entry, state="READY")
            elif not request.ready:
                response.models.add(**entry, state="UNAVAILABLE", reason="unloaded")
        if not request.ready:
            for (name, version), reason in broken.items():
                response.models.add(name=name, version=str(version), state="UNAVAILABLE", reason=reason)
        return response

    @reports_errors
    async def RepositoryModelLoad(
        self, request: pb.RepositoryModelLoadRequest, context: Any
    ) -> pb.RepositoryModelLoadResponse:
        """The "config" parameter is ignored: a VGF describes itself."""
        keys: dict[int, str] = {}
        for key in filter(lambda key: key.startswith("file:"), request.parameters):
            match = _FILE_KEY.fullmatch(key)
            if not match or int(match[1]) in keys:
                raise InvalidRequestError(
                    f"expected one file for each version, such as 'file:1/model.vgf'; got {key[:80]!r}"
                )
            keys[int(match[1])] = key
        with self._streams.upload():
            for version, key in sorted(keys.items()):
                data = request.parameters[key].bytes_param
                async with self._models.uploading(File(len(data)), name=request.model_name) as upload:
                    await upload.begin()
                    await upload.write(data)
                    await upload.finish(version)
            await self._models.load(request.model_name)
        return pb.RepositoryModelLoadResponse()

    @reports_errors
    async def RepositoryModelUnload(
        self, request: pb.RepositoryModelUnloadRequest, context: Any
    ) -> pb.RepositoryModelUnloadResponse:
        await self._models.unload(request.model_name)
        return pb.RepositoryModelUnloadResponse()
