"""A front end's view of the control state: copies of what requests need, and calls for the rest."""

import asyncio
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from itertools import count

from vgfserve.errors import NotFoundError, PreconditionError
from vgfserve.protocol.control import File, Listing, Load, Region, Standing
from vgfserve.protocol.counts import Usage
from vgfserve.protocol.link import Link
from vgfserve.protocol.models import Model, ModelId

_PIECE_BYTES = 4 << 20  # KServe brings a whole model as one


class Upload:
    def __init__(self, supervisor: Link, number: int) -> None:
        self._supervisor = supervisor
        self._number = number

    async def begin(self) -> list[str]:
        """The digests of files that are neither attached nor stored. If there are none, room is reserved."""
        missing: list[str] = await self._supervisor.ask("begin_upload", self._number)
        return missing

    async def write(self, data: bytes | memoryview) -> None:
        """Takes the attached files' bytes in order: the model's, then the modules'."""
        for start in range(0, len(data), _PIECE_BYTES):
            await self._supervisor.ask(
                "write_upload", self._number, bytes(data[start : start + _PIECE_BYTES])
            )

    async def finish(self) -> Model:
        """Returns once the model is warm and durable. It takes the next version of its name."""
        model: Model = await self._supervisor.ask("finish_upload", self._number)
        return model

    async def finish_load(self, version: int, load: Load, *, is_to_serve: bool) -> None:
        """As `finish`, but it may replace that version. The bare name will mean one that is to serve."""
        await self._supervisor.ask("finish_load", self._number, version, load, is_to_serve)


class Hold:
    """Each request in shared memory takes one, and `contextmanager` would cost several times as much."""

    __slots__ = ("_counts", "_digest", "_released")

    def __init__(self, counts: dict[str, int], digest: str, released: asyncio.Event) -> None:
        self._counts, self._digest, self._released = counts, digest, released

    def __enter__(self) -> None:
        self._counts[self._digest] = self._counts.get(self._digest, 0) + 1

    def __exit__(self, *_: object) -> None:
        if others := self._counts.pop(self._digest) - 1:
            self._counts[self._digest] = others
        else:
            self._released.set()


class Models:
    """A reference is "name", "name:3" or a digest. A change returns once every front end has it.

    `resolve`, `listing` and every change wait until the model folder has loaded.
    """

    def __init__(self, supervisor: Link) -> None:
        # What the references in use mean now. Look here first, since `resolve` needs an await.
        self.routes: dict[str, Model] = {}
        self._supervisor = supervisor
        self._holds: dict[str, int] = {}
        self._released = asyncio.Event()
        self._numbers = count()

    def set_route(self, reference: str, model: Model | None) -> None:
        if model:
            self.routes[reference] = model
        else:
            del self.routes[reference]

    async def resolve(self, reference: str) -> Model:
        model: Model = self.routes.get(reference) or await self._supervisor.ask("resolve", reference)
        return model

    async def versions(self, name: str) -> list[int]:
        versions: list[int] = await self._supervisor.ask("versions", name)
        return versions

    async def listing(self) -> Listing:
        listing: Listing = await self._supervisor.ask("listing")
        return listing

    async def standing(self, name: str) -> Standing:
        standing: Standing = await self._supervisor.ask("standing", name)
        return standing

    async def usages(self, models: Sequence[ModelId]) -> list[Usage]:
        usages: list[Usage] = await self._supervisor.ask("usages", models)
        return usages

    def holding(self, model: Model) -> Hold:
        """Keeps the model able to run, even if it is replaced or deleted meanwhile."""
        return Hold(self._holds, model.id.digest, self._released)

    async def released(self, digest: str) -> None:
        """Returns once nothing holds the model."""
        while digest in self._holds:
            self._released.clear()
            await self._released.wait()

    @contextmanager
    def pinning(self, model: Model) -> Iterator[None]:
        """Holds an unnamed model, and also keeps it from being evicted from the store."""
        with self.holding(model), self._borrowing() as number:
            self._supervisor.tell("pin", number, model.id.digest)
            yield

    @asynccontextmanager
    async def uploading(
        self, model: File, modules: Sequence[tuple[str, File]] = (), name: str = ""
    ) -> AsyncIterator[Upload]:
        """Refuses whatever it can before the files are sent. An upload that fails leaves nothing."""
        with self._borrowing() as number:
            await self._supervisor.ask("open_upload", number, model, modules, name)
            yield Upload(self._supervisor, number)

    async def delete(self, reference: str) -> None:
        await self._supervisor.ask("delete", reference)

    async def load(self, name: str, load: Load) -> Model:
        """This and the three that change a pin return the version that the name now means."""
        model: Model = await self._supervisor.ask("load", name, load)
        return model

    async def unload(self, name: str) -> bool:
        """Returns whether there is such a name."""
        exists: bool = await self._supervisor.ask("unload", name)
        return exists

    async def pin_version(self, reference: str) -> Model:
        model: Model = await self._supervisor.ask("pin_version", reference)
        return model

    async def clear_pin(self, name: str) -> Model:
        model: Model = await self._supervisor.ask("clear_pin", name)
        return model

    async def roll_back(self, reference: str) -> Model:
        model: Model = await self._supervisor.ask("roll_back", reference)
        return model

    @contextmanager
    def _borrowing(self) -> Iterator[int]:
        """A number for something that the supervisor keeps for as long as the block lasts."""
        number = next(self._numbers)
        try:
            yield number
        finally:
            self._supervisor.tell("give_back", number)


class Regions:
    """The shared memory that clients on this machine have registered."""

    def __init__(self, supervisor: Link, *, enabled: bool) -> None:
        self.enabled = enabled
        self.by_name: dict[str, Region] = {}
        self._supervisor = supervisor

    def find(self, name: str) -> Region:
        if name not in self.by_name:
            self._check_enabled()
            raise NotFoundError(f"no shared-memory region is registered as {name!r}")
        return self.by_name[name]

    async def register(self, name: str, key: str, offset: int, size: int) -> None:
        self._check_enabled()
        await self._supervisor.ask("register", name, key, offset, size)

    async def unregister(self, name: str) -> None:
        """An empty name stands for all of them."""
        await self._supervisor.ask("unregister", name)

    def _check_enabled(self) -> None:
        if not self.enabled:
            raise PreconditionError("system shared memory is off; start the server with --shared-memory")
