"""Keeps connections to this machine away from a web proxy, which would look for the server on its own."""

import ipaddress
from urllib.parse import unquote

_SCHEMES = ("dns:", "ipv4:", "ipv6:")


def proxy_options(target: str) -> list[tuple[str, int]]:
    """Channel options for a gRPC target. One with any other address follows the proxy variables."""
    addresses = target
    if target.startswith(_SCHEMES):
        addresses = unquote(target.partition(":")[2]).rpartition("/")[2]  # past any name server
    is_local = all(_is_loopback(address.strip()) for address in addresses.split(","))
    return [("grpc.enable_http_proxy", 0)] if is_local else []


def _is_loopback(address: str) -> bool:
    if address.startswith("["):
        host = address[1:].partition("]")[0]
    else:
        host = address.partition(":")[0] if address.count(":") == 1 else address
    try:
        ip = ipaddress.ip_address(host)
    except ValueError:
        return host.lower().removesuffix(".").rpartition(".")[2] == "localhost"
    ip = getattr(ip, "ipv4_mapped", None) or ip
    return ip.is_loopback or ip.is_unspecified
