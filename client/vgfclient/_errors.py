"""The client's one exception, and its one warning."""

import warnings
from typing import Any

import grpc

from ._generated import workload_service_pb2 as pb
from ._types import Model

_CODES = {code.value[0]: code for code in grpc.StatusCode}


class VgfError(Exception):
    """A call or a request failed. `code` is a `grpc.StatusCode`, and `str(error)` says why."""

    def __init__(self, code: grpc.StatusCode, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return self.message


class VgfWarning(UserWarning):
    """An uploaded model runs, but perhaps not as its author expects."""


def warn_of(model: Model) -> Model:
    """Call it from a client's public method, so that the warning points at that method's caller."""
    if model.warnings:
        warnings.warn(f"{model}: {'; '.join(model.warnings)}", VgfWarning, stacklevel=3)
    return model


def invalid(message: str) -> VgfError:
    return VgfError(grpc.StatusCode.INVALID_ARGUMENT, message)


def expired() -> VgfError:
    return VgfError(grpc.StatusCode.DEADLINE_EXCEEDED, "the server did not answer before the deadline")


def client_closed() -> VgfError:
    return VgfError(grpc.StatusCode.CANCELLED, "the client is closed")


def wrong_loop(is_closed: bool) -> VgfError:
    owner = "an event loop that has closed" if is_closed else "another event loop"
    message = (
        f"this AsyncClient, with its streams and sequences, belongs to {owner}; "
        "make one in each loop (each `asyncio.run` has its own), or use Client"
    )
    return VgfError(grpc.StatusCode.FAILED_PRECONDITION, message)


def too_old_for_calls() -> VgfError:
    message = "the server is too old for `call` and `sequence`; upgrade it, or use `run`"
    return VgfError(grpc.StatusCode.UNIMPLEMENTED, message)


def stream_ended() -> VgfError:
    return VgfError(grpc.StatusCode.UNAVAILABLE, "the server closed the stream")


def from_response(error: pb.Error) -> VgfError:
    return VgfError(_CODES.get(error.code, grpc.StatusCode.UNKNOWN), error.message)


def from_rpc(error: Any) -> VgfError:
    """Translate the `grpc.RpcError` of either API."""
    code, details = error.code(), error.details() or ""
    # grpc.aio reports a write to a broken connection so, in place of the call's status.
    if code is grpc.StatusCode.INTERNAL and details == "Internal error from Core":
        return VgfError(grpc.StatusCode.UNAVAILABLE, "the connection broke")
    return VgfError(code, details or code.name)
