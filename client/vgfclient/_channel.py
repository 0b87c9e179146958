"""How a client connects: target, credentials and channel options."""

import codecs
import json
import os
import socket
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import grpc

from . import _fork
from ._errors import VgfError, client_closed, invalid
from ._generated import workload_service_pb2 as pb
from ._proxies import proxy_options
from ._wire import SERVICE

Pem: TypeAlias = str | os.PathLike[str] | bytes

DEFAULT_ADDRESS = "127.0.0.1:50051"

_OPTIONS = (
    ("grpc.service_config", json.dumps({"loadBalancingConfig": [{"round_robin": {}}]})),
    # gRPC cannot retry a stream that has answered, so the client resends by itself.
    ("grpc.enable_retries", 0),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    ("grpc.dns_min_time_between_resolutions_ms", 1000),
    # Finds a replica that vanished without closing its connections.
    ("grpc.keepalive_time_ms", 30_000),
    ("grpc.max_receive_message_length", -1),
    # Clients in one process would otherwise share a connection, and its back-off.
    ("grpc.use_local_subchannel_pool", 1),
)


@dataclass(frozen=True, kw_only=True)
class Tls:
    """TLS settings. Each file is a path, or PEM bytes.

    `ca` verifies the server; without it, the public roots do. `certificate` and `key` identify the client
    for mutual TLS. `server_name` is the name in the server's certificate, where the address differs.
    """

    ca: Pem | None = None
    certificate: Pem | None = None
    key: Pem | None = None
    server_name: str | None = None

    def __post_init__(self) -> None:
        if (self.certificate is None) != (self.key is None):
            raise ValueError("mutual TLS needs both a certificate and its key")


def read_pem(pem: Pem, kind: str) -> bytes:
    """gRPC takes a byte order mark or a wrong file for a failure to connect, or to listen."""
    data = pem if isinstance(pem, bytes) else Path(pem).expanduser().read_bytes()
    if f"{kind}-----".encode() not in data:
        source = "TLS data" if isinstance(pem, bytes) else pem
        raise invalid(f"{source} must be PEM, and hold a {kind.lower()}")
    return data.removeprefix(codecs.BOM_UTF8)


def _target(address: str | Sequence[str]) -> str:
    if isinstance(address, str):
        return address
    endpoints = [each.rpartition(":") for each in address]
    if not all(host and port.isdecimal() for host, _, port in endpoints):
        raise invalid(f"expected HOST:PORT for each of {address}")
    try:
        return "ipv4:" + ",".join(f"{socket.gethostbyname(host)}:{port}" for host, _, port in endpoints)
    except OSError as error:
        raise VgfError(grpc.StatusCode.UNAVAILABLE, f"cannot resolve {address}: {error}") from None


class Connection:
    """A channel of `api`, which is `grpc` or `grpc.aio`, and the service's methods on it."""

    def __init__(self, api: Any, address: str | Sequence[str], tls: Tls | None, token: str | None) -> None:
        token = (token or "").strip()
        if not (token.isascii() and token.isprintable()):
            raise VgfError(grpc.StatusCode.UNAUTHENTICATED, "a token is one line of printable ASCII")
        self._open_safely = _fork.open_channel if api is grpc else _fork.open_asyncio_channel
        self._is_closed = False
        self.channel: Any = None
        self._metadata = (("authorization", f"Bearer {token}"),) if token else ()
        target = _target(address)
        options = [*_OPTIONS, *proxy_options(target)]
        if tls is None:
            self._open = partial(api.insecure_channel, target, options)
        else:
            files = ((tls.ca, "CERTIFICATE"), (tls.key, "PRIVATE KEY"), (tls.certificate, "CERTIFICATE"))
            credentials = grpc.ssl_channel_credentials(
                *(None if pem is None else read_pem(pem, kind) for pem, kind in files)
            )
            name = [("grpc.ssl_target_name_override", tls.server_name)] if tls.server_name else []
            self._open = partial(api.secure_channel, target, credentials, [*options, *name])

    def open(self) -> Any:
        """The channel. It is made at first use, since it belongs to one process, or even one event loop."""
        with _fork.lock:
            if self._is_closed:
                raise client_closed()
            if self.channel is None:
                self.channel = self._open_safely(self._open)
            return self.channel

    def release(self) -> Any:
        """Open no more channels. Returns the one that is open, if any, for the caller to close."""
        with _fork.lock:
            channel, self.channel, self._is_closed = self.channel, None, True
        return channel

    def call(self, method: str, request: Any, timeout: float | None) -> Any:
        """A future. A blocking call would wait inside gRPC, where a fork must not find it."""
        path, parse = f"/{SERVICE}/{method}", getattr(pb, f"{method}Response").FromString
        if method == "UploadModel":
            invoke = self.open().stream_unary(path, None, parse)
        else:
            invoke = self.open().unary_unary(path, type(request).SerializeToString, parse)
        return self._start(getattr(invoke, "future", invoke), request, timeout)

    def run_workload(self, messages: Any) -> Any:
        return self._start(self.open().stream_stream(f"/{SERVICE}/RunWorkload"), messages, None)

    def _start(self, invoke: Any, request: Any, timeout: float | None) -> Any:
        return _fork.track(invoke(request, timeout=timeout, metadata=self._metadata))
