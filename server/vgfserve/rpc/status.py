"""The one place where errors get their gRPC codes."""

import asyncio
import errno
import functools
import logging
from collections.abc import Awaitable, Callable
from typing import Any, TypeAlias, TypeVar

import grpc
from google.protobuf.message import DecodeError
from grpc import StatusCode

from vgfserve import runtime, serving

log = logging.getLogger(__name__)

Call: TypeAlias = "grpc.aio.ServicerContext[Any, Any]"
_Response = TypeVar("_Response")

_CODES: dict[type[BaseException], StatusCode] = {
    serving.InvalidRequestError: StatusCode.INVALID_ARGUMENT,
    serving.NotFoundError: StatusCode.NOT_FOUND,
    serving.PreconditionError: StatusCode.FAILED_PRECONDITION,
    serving.LimitError: StatusCode.RESOURCE_EXHAUSTED,
    serving.ForbiddenError: StatusCode.PERMISSION_DENIED,
    serving.UnavailableError: StatusCode.UNAVAILABLE,
    serving.ExpiredError: StatusCode.DEADLINE_EXCEEDED,
    serving.DamagedError: StatusCode.DATA_LOSS,
    runtime.InvalidWorkloadError: StatusCode.INVALID_ARGUMENT,
    runtime.InvalidInputError: StatusCode.INVALID_ARGUMENT,
    runtime.MissingModuleError: StatusCode.FAILED_PRECONDITION,
    runtime.UnsupportedError: StatusCode.FAILED_PRECONDITION,
    runtime.LimitExceededError: StatusCode.RESOURCE_EXHAUSTED,
    runtime.OutOfDeviceMemoryError: StatusCode.RESOURCE_EXHAUSTED,
    runtime.DeviceError: StatusCode.UNAVAILABLE,
    DecodeError: StatusCode.INVALID_ARGUMENT,
    MemoryError: StatusCode.RESOURCE_EXHAUSTED,
    asyncio.CancelledError: StatusCode.CANCELLED,
}
_DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
# Messages quote what clients sent, and gRPC drops a status whose escaped text exceeds 8 KiB.
_MAX_MESSAGE_BYTES = 2000


def code_of(kind: type[BaseException]) -> StatusCode:
    return next((_CODES[base] for base in kind.__mro__ if base in _CODES), StatusCode.INTERNAL)


def status_of(error: BaseException) -> tuple[StatusCode, str]:
    if isinstance(error, OSError) and error.errno in _DISK_FULL:
        return StatusCode.RESOURCE_EXHAUSTED, f"the server's disk is full ({error.strerror})"
    code = code_of(type(error))
    if code is StatusCode.INTERNAL:
        return code, f"internal error ({type(error).__name__}); the server's log has the details"
    message = str(error) or type(error).__name__
    return code, message.encode(errors="replace")[:_MAX_MESSAGE_BYTES].decode(errors="ignore")


def reports_errors(
    method: Callable[[Any, Any, Call], Awaitable[_Response]],
) -> Callable[[Any, Any, Call], Awaitable[_Response]]:
    """Ends the call with the status of whatever the servicer's method raises."""

    @functools.wraps(method)
    async def wrapper(self: Any, request: Any, context: Call) -> _Response:
        try:
            return await method(self, request, context)
        except grpc.aio.AbortError:
            raise
        except grpc.aio.InternalError:  # a read or write failed: the client has gone
            raise asyncio.CancelledError from None
        except Exception as error:
            code, message = status_of(error)
            fields = {"method": method.__name__, "code": code.name, "error": message}
            if code is StatusCode.INTERNAL:
                log.exception("call failed", extra=fields)
            else:
                log.log(
                    logging.WARNING if isinstance(error, OSError) else logging.DEBUG,
                    "call failed",
                    extra=fields,
                )
        # Outside the handler, or the abort would keep the error's frames and their buffers alive.
        return await context.abort(code, message)

    return wrapper
