"""Where a server listens, and to whom."""

import ipaddress
import os
import socket
import ssl
from typing import Any, NamedTuple, Self


class Address(NamedTuple):
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> Self:
        host, _, port = text.strip().rpartition(":")
        if not host or not port.isdecimal() or int(port) > 65535:
            raise ValueError(f"expected HOST:PORT, such as 127.0.0.1:50051 or [::1]:50051, got {text!r}")
        return cls(host.removeprefix("[").removesuffix("]"), int(port))

    @property
    def is_loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host.lower() == "localhost"

    def resolve(self) -> list[tuple[socket.AddressFamily, tuple[Any, ...]]]:
        """Each socket address that it stands for, once."""
        found = socket.getaddrinfo(*self, type=socket.SOCK_STREAM)
        return list(dict.fromkeys((family, place) for family, _, _, _, place in found))

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


class Certificates(NamedTuple):
    """PEM."""

    certificate: bytes
    key: bytes
    client_ca: bytes | None  # if set, clients must show a certificate that it signed

    def server_context(self) -> ssl.SSLContext:
        def as_file(pem: bytes) -> str:
            """Python takes a key only from a file, and this one has no name on any disk."""
            file.truncate(0)
            os.pwrite(file.fileno(), pem, 0)
            return f"/proc/self/fd/{file.fileno()}"

        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        with os.fdopen(os.memfd_create("vgf-tls"), "wb") as file:
            context.load_cert_chain(as_file(self.certificate + b"\n" + self.key), password="")
            if self.client_ca:
                context.load_verify_locations(as_file(self.client_ca))
                context.verify_mode = ssl.CERT_REQUIRED
        return context


class Credentials(NamedTuple):
    """The supervisor reads them, so that every front end has the same."""

    certificates: Certificates | None
    run_tokens: tuple[str, ...]
    manage_tokens: tuple[str, ...]


class Listener(NamedTuple):
    address: Address
    http_address: Address | None
    credentials: Credentials
    max_connection_seconds: float
    shared_memory: bool
