"""Keeps a port for one server's front ends, which share it through SO_REUSEPORT.

With that option a second server could share it too, unnoticed. So the port is first bound without it, which
fails if anything listens there. A lock covers the times when no front end does.
"""

import errno
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from vgfserve.errors import PreconditionError
from vgfserve.protocol.listener import Address


@contextmanager
def reserved(address: Address) -> Iterator[Address]:
    """The address, with a free port in place of 0."""
    refusal = PreconditionError(
        f"cannot listen on {address}: it is in use, or not an address of this machine"
    )
    try:
        found = socket.getaddrinfo(*address, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        raise refusal from None
    places = dict.fromkeys((family, place) for family, _, _, _, place in found)
    with ExitStack() as held:
        port, is_bound = address.port, False
        for family, (host, _, *scope) in places:
            try:
                holder = held.enter_context(socket.socket(family))
                holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
                holder.bind((host, port, *scope))
                port = holder.getsockname()[1]
                # An abstract socket's name belongs to the network namespace, as a port does.
                held.enter_context(socket.socket(socket.AF_UNIX)).bind(f"\0vgf-serve {host} {port}")
                is_bound = True
            except OSError as error:
                if error.errno == errno.EADDRINUSE:
                    raise refusal from None
        if not is_bound:  # as for gRPC, one of a name's addresses is enough
            raise refusal
        yield address._replace(port=port)
