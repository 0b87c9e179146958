"""Takes up certificates and token files that change while the server runs."""

import asyncio
import logging
from collections.abc import Callable

from vgfserve.protocol.listener import Credentials
from vgfserve.protocol.logs import audit

log = logging.getLogger(__name__)

_SETTLE_SECONDS = 0.1


class CredentialWatch:
    def __init__(
        self, read: Callable[[], Credentials], first: Credentials, publish: Callable[[Credentials], None]
    ) -> None:
        self._read = read
        self._publish = publish
        self._current = first
        self._seen: Credentials | str = first

    @property
    def has_problem(self) -> bool:
        return isinstance(self._seen, str)

    async def check(self) -> None:
        """Files that cannot be used change nothing, so a bad rotation neither opens nor closes the server."""
        found = await self._look()
        if found == self._seen:
            return
        await asyncio.sleep(_SETTLE_SECONDS)
        if found != await self._look():  # they are still being written
            return
        self._seen = found
        if isinstance(found, str):
            log.error("cannot reload the credentials; the old ones go on", extra={"error": found})
        elif found != self._current:
            changed = [name for name in found._fields if getattr(found, name) != getattr(self._current, name)]
            self._current = found
            self._publish(found)
            audit("reload credentials", changed=" ".join(changed))

    async def _look(self) -> Credentials | str:
        """What the files hold, or what is wrong with them."""
        try:
            return await asyncio.to_thread(self._read)
        except Exception as error:
            return str(error)
