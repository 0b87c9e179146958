"""Copies a file of `--models` into the store, so that editing it cannot disturb a model that is running."""

import asyncio
import hashlib
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, aclosing, asynccontextmanager

from vgfserve.errors import InvalidRequestError
from vgfserve.protocol.control import File
from vgfserve.protocol.models import Model
from vgfserve.store.references import DIGEST_PREFIX
from vgfserve.store.watched_folder import FoundFile, Source
from vgfserve.supervisor.succession import Arrival
from vgfserve.supervisor.upload import Upload

_TURN_SECONDS = 1.0
_MAX_LOADS = 4


class Loads:
    def __init__(self, source: Source, upload: Callable[[File, str], Upload]) -> None:
        self._source = source
        self._upload = upload
        self._room = asyncio.Semaphore(_MAX_LOADS)
        self._turn = asyncio.Lock()

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        """Loads go in order, since each takes memory and a core. But none waits long for a slow one."""
        async with self._room:
            await self._turn.acquire()
            with ExitStack() as turn:
                turn.callback(self._turn.release)
                turn.callback(asyncio.get_running_loop().call_later(_TURN_SECONDS, turn.close).cancel)
                yield

    async def load(self, file: FoundFile, name: str, arrival: Arrival, only: str = "") -> Model:
        """`only` is the digest that the file must still have, if any."""
        hashed = hashlib.sha256()
        with self._upload(File(file.size), name) as upload:
            await upload.begin()
            async with aclosing(self._source.read(file)) as chunks:
                async for data in chunks:
                    await upload.write(data)
                    if only:
                        await asyncio.to_thread(hashed.update, data)
            if only not in ("", DIGEST_PREFIX + hashed.hexdigest()):
                raise InvalidRequestError(
                    "it was overwritten with other content, which --strict-versions refuses; "
                    "restore it, and give the new content a new version"
                )
            return await upload.finish_unnamed(arrival)
