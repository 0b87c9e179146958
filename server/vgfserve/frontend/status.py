"""Ends a gRPC call with the status of its error."""

import asyncio
import functools
import logging
from collections.abc import Awaitable, Callable
from typing import Any, TypeAlias, TypeVar

import grpc
from google.protobuf.message import DecodeError
from grpc import StatusCode

from vgfserve.errors import InvalidRequestError, as_service_error
from vgfserve.frontend.audit import audited
from vgfserve.frontend.caller import identify

log = logging.getLogger(__name__)

Call: TypeAlias = "grpc.aio.ServicerContext[Any, Any]"
_Response = TypeVar("_Response")

# Messages quote what clients sent, and gRPC drops a status whose escaped text exceeds 8 KiB.
MAX_MESSAGE_BYTES = 2000

# The calls that the audit log records: each one's action, what it acts on, and the field that names that.
# An upload is a stream, and records itself.
_AUDITED = {
    "DeleteModel": ("delete", "model", "model"),
    "LoadModel": ("load", "model", "model"),
    "UnloadModel": ("unload", "model", "model"),
    "PinModel": ("pin", "model", "model"),
    "RollbackModel": ("rollback", "model", "model"),
    "ProfileModel": ("profile", "model", "model"),
    "RepositoryModelLoad": ("load", "model", "model_name"),
    "RepositoryModelUnload": ("unload", "model", "model_name"),
    "SystemSharedMemoryRegister": ("register shared memory", "region", "name"),
    "SystemSharedMemoryUnregister": ("unregister shared memory", "region", "name"),
}


def status_of(error: Exception) -> tuple[StatusCode, str]:
    known = InvalidRequestError(error) if isinstance(error, DecodeError) else as_service_error(error)
    message = str(known).encode(errors="replace")[:MAX_MESSAGE_BYTES].decode(errors="ignore")
    return StatusCode[known.code.name], message


def reports_errors(
    method: Callable[[Any, Any, Call], Awaitable[_Response]],
) -> Callable[[Any, Any, Call], Awaitable[_Response]]:
    """Ends the call with the status of whatever the servicer's method raises, and audits a change."""
    change = _AUDITED.get(method.__name__)

    @functools.wraps(method)
    async def wrapper(self: Any, request: Any, context: Call) -> _Response:
        try:
            if not change:
                return await method(self, request, context)
            action, subject, field = change
            action = f"clear {action}" if getattr(request, "clear", False) else action
            with audited(action, context, **{subject: getattr(request, field)}) as noted:
                response = await method(self, request, context)
                if model := getattr(response, "model", None):
                    noted["serving"] = f"{model.name}:{model.version}"
                return response
        except grpc.aio.AbortError:
            raise
        except grpc.aio.InternalError:  # a read or write failed: the client has gone
            raise asyncio.CancelledError from None
        except Exception as error:
            code, message = status_of(error)
            is_ours = code is StatusCode.INTERNAL or isinstance(error, OSError)
            fields = {"method": method.__name__, "status": code.name, "error": message} | identify(context)
            log.log(logging.WARNING if is_ours else logging.DEBUG, "call failed", extra=fields)
            if not hasattr(context, "abort"):  # HTTP tells more errors apart than gRPC's codes do
                raise
            error.__traceback__ = None  # if a task raised it, these frames and that task are a cycle
        # The abort leaves this frame in a cycle too, so it must hold neither the error nor the request.
        del request
        return await context.abort(code, message)

    return wrapper
