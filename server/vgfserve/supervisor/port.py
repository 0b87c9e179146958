"""Keeps a port for one server's front ends, which share it through SO_REUSEPORT.

With that option a second server could share it too, unnoticed. So the port is first bound without it, which
fails if anything listens there. A lock covers the times when no front end does.
"""

import errno
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from vgfserve.errors import PreconditionError
from vgfserve.protocol.listener import Address

_SHARES = 16


@contextmanager
def reserved(address: Address) -> Iterator[Address]:
    """The address, with a free port in place of 0."""
    refusal = PreconditionError(
        f"cannot listen on {address}: it is in use, or not an address of this machine"
    )
    try:
        found = address.resolve()
    except (OSError, UnicodeError):
        raise refusal from None
    with ExitStack() as held:
        port, hosts = address.port, set()
        for family, (host, _, *scope) in found:
            try:
                holder = held.enter_context(socket.socket(family))
                holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
                holder.bind((host, port, *scope))
            except OSError as error:
                if error.errno == errno.EADDRINUSE:
                    raise refusal from None
            else:  # as for gRPC, one of a name's addresses is enough
                port = holder.getsockname()[1]
                hosts.add(str(host).removeprefix("::ffff:"))

        def lock(name: object) -> bool:
            """An abstract socket's name belongs to the network namespace, as a port does."""
            with suppress(OSError):
                held.enter_context(socket.socket(socket.AF_UNIX)).bind(f"\0vgf-serve {port} {name}")
                return True
            return False

        # Servers on different addresses may have one port, and take a share each. A wildcard takes all.
        enough = all if hosts & {"0.0.0.0", "::"} else any
        if not (hosts and all(map(lock, hosts)) and enough(map(lock, range(_SHARES)))):
            raise refusal
        yield address._replace(port=port)
