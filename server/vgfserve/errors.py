"""Why the server refuses or fails something: a closed set, which can cross between processes.

The store raises these too, so they stand below both it and the protocol.
"""

import errno
import logging
from enum import Enum, auto
from typing import ClassVar

log = logging.getLogger(__name__)

_DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_EXHAUSTED = (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.EAGAIN)
_NOT_PERMITTED = (errno.EROFS, errno.EACCES, errno.EPERM)


class Code(Enum):
    """Named as gRPC names its statuses."""

    CANCELLED = auto()
    INVALID_ARGUMENT = auto()
    DEADLINE_EXCEEDED = auto()
    NOT_FOUND = auto()
    PERMISSION_DENIED = auto()
    RESOURCE_EXHAUSTED = auto()
    FAILED_PRECONDITION = auto()
    INTERNAL = auto()
    UNAVAILABLE = auto()
    DATA_LOSS = auto()
    UNAUTHENTICATED = auto()


class ServiceError(Exception):
    """The base of the errors below. The message is meant for the client."""

    code: ClassVar[Code]


class InvalidRequestError(ServiceError):
    """The request or the model is wrong, whatever the state of the server."""

    code = Code.INVALID_ARGUMENT


class NotFoundError(ServiceError):
    code = Code.NOT_FOUND


class PreconditionError(ServiceError):
    """The request conflicts with the state of the server."""

    code = Code.FAILED_PRECONDITION


class SequenceEndedError(ServiceError):
    """The request's sequence has lost its state, and can never run again. The message says why."""

    code = Code.FAILED_PRECONDITION


class LimitError(ServiceError):
    """A configured limit would be exceeded, or the machine has run out of something."""

    code = Code.RESOURCE_EXHAUSTED


class TooLargeError(LimitError):
    """The request is over a limit by itself, so sending it again cannot help."""


class UnauthenticatedError(ServiceError):
    """The client has no token that the server knows."""

    code = Code.UNAUTHENTICATED


class ForbiddenError(ServiceError):
    """The client's role, or the server's policy on uploads, does not allow it."""

    code = Code.PERMISSION_DENIED


class UnavailableError(ServiceError):
    """This replica is stopping, or has lost the request's state. Clients resend what they can."""

    code = Code.UNAVAILABLE


class DeviceFaultError(ServiceError):
    """The device failed under this very request. Clients do not resend it, or another replica might too."""

    code = Code.UNAVAILABLE


class ExpiredError(ServiceError):
    """The request's deadline passed while it waited."""

    code = Code.DEADLINE_EXCEEDED


class CancelledError(ServiceError):
    """The request's client has left."""

    code = Code.CANCELLED


class DamagedError(ServiceError):
    """A stored file is missing, or no longer holds what was written."""

    code = Code.DATA_LOSS


class InternalError(ServiceError):
    code = Code.INTERNAL


def as_service_error(error: BaseException) -> ServiceError:
    """What to tell a client of any exception. One that is a bug is logged here, with its traceback."""
    match error:
        case ServiceError():
            return error
        case MemoryError():
            return LimitError("the server is out of memory")
        case OSError() if error.errno in _DISK_FULL:
            return LimitError(f"the server's disk is full ({error.strerror})")
        case OSError() if error.errno in _EXHAUSTED:
            return LimitError(f"the server has run out of a resource ({error.strerror})")
        case OSError() if error.errno in _NOT_PERMITTED:
            return PreconditionError(f"the server may not read or write one of its files ({error.strerror})")
    log.error("internal error", exc_info=error)
    return InternalError(f"internal error ({type(error).__name__}); the server's log has the details")
