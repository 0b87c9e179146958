"""Records who asked for each change, and how it ended."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

from vgfserve.errors import Code, ServiceError
from vgfserve.frontend.caller import Caller, fingerprint, identify, token_of
from vgfserve.protocol.logs import audit


def audit_caller(action: str, caller: Caller, **fields: object) -> None:
    token = token_of(caller.invocation_metadata())
    audit(action, **fields, **identify(caller), token=fingerprint(token).hex()[:8] if token else "")


@contextmanager
def audited(action: str, caller: Caller, **fields: object) -> Iterator[dict[str, object]]:
    """The block may add to the fields what it learns, or clear them if it has changed nothing."""
    fields["status"] = "OK"
    try:
        yield fields
    except asyncio.CancelledError:
        fields["status"] = Code.CANCELLED.name  # the change may have been made all the same
        raise
    except Exception as error:
        code = error.code if isinstance(error, ServiceError) else Code.INTERNAL
        fields |= {"status": code.name, "error": str(error)}
        raise
    finally:
        if fields:
            audit_caller(action, caller, **fields)
