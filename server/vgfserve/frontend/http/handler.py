"""Answers one HTTP request: finds its call, checks its token, and translates."""

import json
import logging
from typing import Any

from aiohttp import web

from vgfserve.errors import ForbiddenError
from vgfserve.frontend.access import Role
from vgfserve.frontend.backend import Backend
from vgfserve.frontend.caller import identify
from vgfserve.frontend.kserve import KServe, pb
from vgfserve.protocol.settings import MIB

from .body import Body
from .documents import as_document, copy_parameters, field, filling_a_message, parse_object
from .exchange import JSON, Exchange, HttpError, describe_error
from .files import cut_files
from .inference import HttpInference
from .routes import find_route

log = logging.getLogger(__name__)

# What a call's body may give, beside its parameters.
_BODY_FIELDS: dict[str, dict[str, Any]] = {
    "RepositoryIndex": {"ready": False},
    "SystemSharedMemoryRegister": {"key": "", "offset": 0, "byte_size": 0},
}


class Handler:
    def __init__(self, backend: Backend, kserve: KServe) -> None:
        self._backend = backend
        self._calls = kserve.calls
        self._inference = HttpInference(backend, kserve.inference)

    async def handle(self, exchange: Exchange) -> web.StreamResponse:
        try:
            try:
                await self._dispatch(exchange)
            except Exception as error:
                if exchange.response is not None:
                    raise
                status, body, headers = describe_error(error)
                fields = {"path": exchange.request.raw_path, "status": status, "error": str(error)}
                log.debug("HTTP request failed", extra=fields | identify(exchange))
            if exchange.response is None:  # out here, so that the error no longer holds the request's bytes
                await exchange.answer(body, headers, status)
        except ConnectionError:
            pass  # its client has left
        assert exchange.response is not None
        return exchange.response

    async def _dispatch(self, exchange: Exchange) -> None:
        request, access = exchange.request, self._backend.access
        try:
            call, fields = find_route(request.method, request.rel_url.raw_path)
        except HttpError:
            access.require(exchange, Role.RUN, "an unknown route")
            raise
        access.require_for(exchange, call)
        # Any page that a browser shows may post to loopback, and could so upload a shader.
        if request.method == "POST" and "Origin" in request.headers and not access.has_tokens:
            raise ForbiddenError(
                "a server with no tokens takes no requests from web pages (the Origin header)"
            )
        if call == "ModelInfer":
            return await self._inference.serve(exchange, fields["name"], fields["version"])
        message = getattr(pb, f"{call}Request")(**fields)
        with Body(exchange, self._backend.ledger) as body:
            if request.method == "POST":
                await self._read(body, call, message)
            answer = await self._calls[call](message, exchange)
        status, document = _present(call, as_document(answer))
        return await exchange.answer(json.dumps(document).encode(), {"Content-Type": JSON}, status)

    async def _read(self, body: Body, call: str, message: Any) -> None:
        settings = self._backend.settings
        if call != "RepositoryModelLoad":
            limit = min(MIB, settings.max_json_bytes), "this call"
        elif body.coding:  # or a few megabytes could take gigabytes
            limit = settings.max_json_bytes, "for a compressed load, --max-json-bytes"
        else:
            limit = MIB + settings.max_model_bytes * 4 // 3, "--max-model-bytes, as base64,"
        data, files = await cut_files(await body.read(None, *limit))
        document = parse_object(data) if data.strip() else {}
        with filling_a_message():
            for name, default in _BODY_FIELDS.get(call, {}).items():
                setattr(message, name, field(document, name, type(default), default))
            if call == "RepositoryModelLoad":
                copy_parameters(document, message.parameters, files)


def _present(call: str, document: dict[str, Any]) -> tuple[int, object]:
    """The status, and the form that the answer has over HTTP."""
    match call:
        case "ServerLive" | "ServerReady" | "ModelReady":
            ((state, holds),) = document.items()
            subject = "model" if call == "ModelReady" else "server"
            return (200, document) if holds else (400, document | {"error": f"the {subject} is not {state}"})
        case "ModelConfig":
            return 200, document["config"]
        case "RepositoryIndex":
            return 200, document["models"]
        case "SystemSharedMemoryStatus":
            return 200, list(document["regions"].values())
    return 200, document
