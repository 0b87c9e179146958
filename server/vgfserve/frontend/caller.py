"""Who sent a request, whichever transport brought it."""

import hashlib
from collections.abc import Iterable
from typing import Any, Protocol
from urllib.parse import unquote

_MAX_ID_LENGTH = 200


class Caller(Protocol):
    """A gRPC call's context is one as it stands, so a request that is never logged pays nothing for it."""

    def peer(self) -> str: ...

    def invocation_metadata(self) -> Iterable[Any] | None:
        """Its headers, as pairs with names in lower case."""


def header(caller: Caller, name: str) -> str:
    return next((value for key, value in caller.invocation_metadata() or () if key == name), "")


def token_of(headers: Iterable[Any] | None) -> str:
    for key, value in headers or ():
        if key == "authorization":
            scheme, _, token = value.partition(" ")
            if scheme.lower() == "bearer":
                return str(token.strip())
    return ""


def fingerprint(token: str) -> bytes:
    """Tokens are looked up by their hashes, so the time taken says nothing about them."""
    return hashlib.sha256(token.encode(errors="replace")).digest()


def identify(caller: Caller | None) -> dict[str, object]:
    """As fields of a log's event."""
    if caller is None:
        return {}
    fields: dict[str, object] = {"peer": unquote(caller.peer()).removeprefix("ipv4:").removeprefix("ipv6:")}
    if request_id := header(caller, "x-request-id"):
        fields["x_request_id"] = request_id[:_MAX_ID_LENGTH]
    return fields
