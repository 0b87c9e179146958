"""Where a server listens, and to whom."""

import ipaddress
from typing import NamedTuple, Self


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

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


class Certificates(NamedTuple):
    """PEM, read once, so that a front end that starts later has the same."""

    certificate: bytes
    key: bytes
    client_ca: bytes | None  # if set, clients must show a certificate that it signed


class Listener(NamedTuple):
    address: Address
    certificates: Certificates | None
    run_tokens: tuple[str, ...]
    manage_tokens: tuple[str, ...]
    max_connection_seconds: float
    shared_memory: bool
