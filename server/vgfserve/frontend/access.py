"""Who may call what: bearer tokens with a run role and a manage role."""

import hashlib
from collections.abc import Awaitable, Callable, Iterable
from enum import IntEnum
from typing import Any

import grpc

from vgfserve.errors import ForbiddenError
from vgfserve.frontend.status import Call


class Role(IntEnum):
    NONE = 0
    RUN = 1
    MANAGE = 2


_KSERVE = "/inference.GRPCInferenceService/"
_WORKLOADS = "/vgfserve.v1.WorkloadService/"
# Any other method, including one that is added later, needs the run role.
_ROLES = {
    "/grpc.health.v1.Health/Check": Role.NONE,  # Kubernetes' probes cannot send a token
    "/grpc.health.v1.Health/Watch": Role.NONE,
    _KSERVE + "ServerLive": Role.NONE,
    _KSERVE + "ServerReady": Role.NONE,
    _KSERVE + "RepositoryModelLoad": Role.MANAGE,
    _KSERVE + "RepositoryModelUnload": Role.MANAGE,
    _WORKLOADS + "UploadModel": Role.MANAGE,
    _WORKLOADS + "DeleteModel": Role.MANAGE,
    _WORKLOADS + "LoadModel": Role.MANAGE,
    _WORKLOADS + "UnloadModel": Role.MANAGE,
    _WORKLOADS + "PinModel": Role.MANAGE,
    _WORKLOADS + "RollbackModel": Role.MANAGE,
    _WORKLOADS + "ProfileModel": Role.MANAGE,
}


def _fingerprint(token: str) -> bytes:
    """Tokens are looked up by their hashes, so the time taken says nothing about them."""
    return hashlib.sha256(token.encode(errors="replace")).digest()


class Access(grpc.aio.ServerInterceptor):
    """With no tokens, every client has the manage role."""

    def __init__(self, run_tokens: Iterable[str] = (), manage_tokens: Iterable[str] = ()) -> None:
        self._roles = {_fingerprint(token): Role.RUN for token in run_tokens}
        self._roles |= {_fingerprint(token): Role.MANAGE for token in manage_tokens}

    @property
    def has_tokens(self) -> bool:
        return bool(self._roles)

    def require_manage(self, context: Call, what: str) -> None:
        if self._role(context.invocation_metadata()) < Role.MANAGE:
            raise ForbiddenError(f"{what} needs a token with the manage role")

    async def intercept_service(self, continuation: Callable[[Any], Awaitable[Any]], details: Any) -> Any:
        role = self._role(details.invocation_metadata)
        if role >= _ROLES.get(details.method, Role.RUN):
            return await continuation(details)

        async def refuse(_requests: Any, context: Call) -> None:
            if role is Role.NONE:
                message = "expected a valid token in the header 'authorization: Bearer TOKEN'"
                await context.abort(grpc.StatusCode.UNAUTHENTICATED, message)
            await context.abort(
                grpc.StatusCode.PERMISSION_DENIED, "this call needs a token with the manage role"
            )

        # A streaming handler, whatever the method: it answers without reading the request.
        return grpc.stream_stream_rpc_method_handler(refuse)

    def _role(self, metadata: Any) -> Role:
        if not self._roles:
            return Role.MANAGE
        for key, value in metadata or ():
            if key == "authorization":
                scheme, _, token = value.partition(" ")
                if scheme.lower() == "bearer":
                    return self._roles.get(_fingerprint(token.strip()), Role.NONE)
        return Role.NONE
