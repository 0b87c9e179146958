"""Triton's model-repository calls."""

import logging
import re
from typing import Any

from vgfserve.errors import InvalidRequestError, LimitError
from vgfserve.frontend.backend import Backend
from vgfserve.frontend.status import reports_errors
from vgfserve.protocol.control import File, Load

from ._generated import inference_pb2 as pb
from .lookup import name_of

log = logging.getLogger(__name__)

_MAX_TEXT_BYTES = 4 << 20  # every front end keeps a copy of the labels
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
        listing = await self._models.listing()
        for model in listing.models:
            entry = {"name": name_of(model), "version": str(model.id.version)}
            if not listing.standing(model).unloaded:
                response.models.add(**entry, state="READY")
            elif not request.ready:
                response.models.add(**entry, state="UNAVAILABLE", reason="unloaded")
        if not request.ready:
            for (name, version), reason in listing.broken.items():
                response.models.add(name=name, version=str(version), state="UNAVAILABLE", reason=reason)
        return response

    @reports_errors
    async def RepositoryModelLoad(
        self, request: pb.RepositoryModelLoadRequest, context: Any
    ) -> pb.RepositoryModelLoadResponse:
        name, (keys, load) = request.model_name, _read_load(request)
        if not name:
            raise InvalidRequestError("a load needs the model's name")
        with self._streams.upload():
            if not keys:
                await self._models.load(name, load)
            # The highest goes first, so that no other takes its traffic meanwhile.
            for version, key in sorted(keys.items(), reverse=True):
                data = request.parameters[key].bytes_param
                async with self._models.uploading(File(len(data)), name=name) as upload:
                    await upload.begin()
                    await upload.write(data)
                    await upload.finish_load(version, load, is_to_serve=version == max(keys))
        return pb.RepositoryModelLoadResponse()

    @reports_errors
    async def RepositoryModelUnload(
        self, request: pb.RepositoryModelUnloadRequest, context: Any
    ) -> pb.RepositoryModelUnloadResponse:
        await self._models.unload(request.model_name)
        return pb.RepositoryModelUnloadResponse()


def _read_load(request: pb.RepositoryModelLoadRequest) -> tuple[dict[int, str], Load]:
    """The parameter that holds each version's model, and what else the load brings."""
    keys: dict[int, str] = {}
    config, files, unknown = "", {}, []
    for key, parameter in request.parameters.items():
        if key == "config":
            if parameter.WhichOneof("parameter_choice") != "string_param":
                raise InvalidRequestError("the parameter 'config' must be a string of JSON")
            config = parameter.string_param
        elif not key.startswith("file:"):
            unknown.append(key)
        elif "/" not in key:
            files[key.removeprefix("file:")] = parameter.bytes_param
        elif (match := _FILE_KEY.fullmatch(key)) and int(match[1]) not in keys:
            keys[int(match[1])] = key
        else:
            raise InvalidRequestError(
                f"expected one file for each version, such as 'file:1/model.vgf'; got {key[:80]!r}"
            )
    if len(config) + sum(map(len, files.values())) > _MAX_TEXT_BYTES:
        raise LimitError(f"the limit on a load's config and label files is {_MAX_TEXT_BYTES} bytes")
    if unknown:
        fields = {"model": request.model_name[:255], "parameters": ", ".join(unknown)[:1000]}
        log.warning("a load has parameters that are not used", extra=fields)
    return keys, Load(config, files)
