"""Who may call what: bearer tokens with a run role and a manage role."""

from collections.abc import Awaitable, Callable
from enum import IntEnum
from typing import Any

import grpc

from vgfserve.errors import Code, ForbiddenError, ServiceError, UnauthenticatedError
from vgfserve.frontend.audit import audit_caller
from vgfserve.frontend.caller import Caller, fingerprint, token_of
from vgfserve.frontend.status import Call, status_of
from vgfserve.protocol.listener import Credentials
from vgfserve.protocol.logs import Throttle, audit

_REFUSALS_LOGGED_A_SECOND = 20  # anyone who can connect can cause one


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


class Access(grpc.aio.ServerInterceptor):
    """With no tokens, every client has the manage role."""

    def __init__(self, credentials: Credentials, count_refusal: Callable[[Code], None]) -> None:
        self.certificates = credentials.certificates
        self.has_withdrawn_a_token = False  # at any time since the start
        self._roles = _roles_of(credentials)
        self._count_refusal = count_refusal
        self._throttle = Throttle(
            _REFUSALS_LOGGED_A_SECOND, lambda count: audit("refuse token", left_out=count)
        )

    @property
    def has_tokens(self) -> bool:
        return bool(self._roles)

    def set_credentials(self, credentials: Credentials) -> None:
        self.certificates, before, self._roles = credentials.certificates, self._roles, _roles_of(credentials)
        self.has_withdrawn_a_token |= not before.keys() <= self._roles.keys()

    def require(self, caller: Caller, needed: Role, what: str) -> None:
        role = self._role(caller.invocation_metadata())
        if role < needed:
            raise self._refusal(caller, role, what)

    def require_for(self, caller: Caller, method: str) -> None:
        """Of KServe, by its name."""
        self.require(caller, _ROLES.get(_KSERVE + method, Role.RUN), method)

    async def intercept_service(self, continuation: Callable[[Any], Awaitable[Any]], details: Any) -> Any:
        role = self._role(details.invocation_metadata)
        if role >= _ROLES.get(details.method, Role.RUN):
            return await continuation(details)

        async def refuse(_requests: Any, context: Call) -> None:
            await context.abort(*status_of(self._refusal(context, role, details.method.rpartition("/")[2])))

        # A streaming handler, whatever the method: it answers without reading the request.
        return grpc.stream_stream_rpc_method_handler(refuse)

    def _role(self, headers: Any) -> Role:
        return self._roles.get(fingerprint(token_of(headers)), Role.NONE) if self._roles else Role.MANAGE

    def _refusal(self, caller: Caller, role: Role, what: str) -> ServiceError:
        error = (
            UnauthenticatedError("expected a valid token in the header 'authorization: Bearer TOKEN'")
            if role is Role.NONE
            else ForbiddenError(f"{what} needs a token with the manage role")
        )
        self._count_refusal(error.code)
        if self._throttle.admits():
            audit_caller("refuse token", caller, call=what, status=error.code.name)
        return error


def _roles_of(credentials: Credentials) -> dict[bytes, Role]:
    roles = dict.fromkeys(map(fingerprint, credentials.run_tokens), Role.RUN)
    return roles | dict.fromkeys(map(fingerprint, credentials.manage_tokens), Role.MANAGE)
