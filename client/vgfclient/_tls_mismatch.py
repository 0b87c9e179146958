"""Explains a failure to connect that comes of TLS on one side only."""

import re
import socket
import ssl
from urllib.parse import unquote

from ._errors import VgfError

# The address that gRPC last tried, if it accepted the connection and then ended it.
_HUNG_UP = re.compile(r"last error: .*?ipv[46]:(\S+):(\d+): .*(Socket closed|reset by peer|Broken pipe)")
_PROBE_SECONDS = 1.0


def explain(error: VgfError, *, uses_tls: bool) -> VgfError:
    """The same error, unless the mismatch is certain. Blocks."""
    if uses_tls and "WRONG_VERSION_NUMBER" in error.message:
        cause = (
            "the server speaks plain text, but this client uses TLS; leave out `tls=`, or the --tls options"
        )
    elif not uses_tls and (found := _HUNG_UP.search(error.message)) and _speaks_tls(found[1], int(found[2])):
        cause = "the server speaks TLS, but this client uses plain text; give `tls=Tls(...)`, or --tls"
    else:
        return error
    return VgfError(error.code, f"{cause} ({error.message})")


def _speaks_tls(host: str, port: int) -> bool:
    """A TLS port hangs up on plain text just as a forwarder does whose server is down, so this asks it."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE  # nothing is sent over it
    context.set_alpn_protocols(["h2"])
    try:
        with (
            socket.create_connection((unquote(host).strip("[]"), port), _PROBE_SECONDS) as connection,
            context.wrap_socket(connection),
        ):
            return True
    except OSError as error:
        return isinstance(error, ssl.SSLError) and "ALERT" in str(error)  # a refusal, but in TLS
