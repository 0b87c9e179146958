"""What one front end may ask of the supervisor. `frontend/control.py` says what each call means."""

from collections.abc import Awaitable, Sequence
from contextlib import ExitStack, suppress
from typing import TypeVar

from vgfserve.protocol.control import File, Load
from vgfserve.protocol.counts import Usage
from vgfserve.protocol.models import Model, ModelId
from vgfserve.supervisor.catalog import Catalog
from vgfserve.supervisor.engines import Engines
from vgfserve.supervisor.front_ends import FrontEnds
from vgfserve.supervisor.regions import RegionTable
from vgfserve.supervisor.statistics import Statistics
from vgfserve.supervisor.upload import Upload

_Result = TypeVar("_Result")


class ControlService:
    """A change is acknowledged only once every front end has it."""

    def __init__(
        self,
        catalog: Catalog,
        regions: RegionTable,
        statistics: Statistics,
        engines: Engines,
        front_ends: FrontEnds,
        lifetime: ExitStack,
    ) -> None:
        """`lifetime` is closed when the front end has ended."""
        self.resolve, self.versions, self.listing = catalog.resolve, catalog.versions, catalog.listing
        self.standing, self.spread = catalog.standing, engines.spread
        self._catalog = catalog
        self._regions = regions
        self._statistics = statistics
        self._engines = engines
        self._front_ends = front_ends
        self._borrowed: dict[int, ExitStack] = {}
        self._uploads: dict[int, Upload] = {}
        lifetime.callback(self._give_all_back)

    async def usages(self, models: Sequence[ModelId]) -> list[Usage]:
        await self._front_ends.refresh()
        await self._engines.refresh()
        return [self._statistics.usage(model) for model in models]

    def pin(self, number: int, digest: str) -> None:
        self._borrowed.setdefault(number, ExitStack()).enter_context(self._catalog.pinning(digest))

    async def open_upload(
        self, number: int, model: File, modules: Sequence[tuple[str, File]], name: str
    ) -> None:
        upload = await self._catalog.uploading(model, modules, name)
        self._uploads[number] = self._borrowed.setdefault(number, ExitStack()).enter_context(upload)

    def begin_upload(self, number: int) -> Awaitable[list[str]]:
        return self._uploads[number].begin()

    def write_upload(self, number: int, data: bytes) -> Awaitable[None]:
        return self._uploads[number].write(data)

    def finish_upload(self, number: int) -> Awaitable[Model]:
        return self._acknowledge(self._uploads[number].finish())

    def finish_load(self, number: int, version: int, load: Load, is_to_serve: bool) -> Awaitable[Model]:
        return self._acknowledge(self._uploads[number].finish_load(version, load, is_to_serve))

    def give_back(self, number: int) -> None:
        self._uploads.pop(number, None)
        self._borrowed.pop(number, ExitStack()).close()

    def delete(self, reference: str) -> Awaitable[None]:
        return self._acknowledge(self._catalog.delete(reference))

    def load(self, name: str, load: Load) -> Awaitable[Model]:
        return self._acknowledge(self._catalog.load(name, load))

    def unload(self, name: str) -> Awaitable[bool]:
        return self._acknowledge(self._catalog.unload(name))

    def pin_version(self, reference: str) -> Awaitable[Model]:
        return self._acknowledge(self._catalog.pin(reference))

    def clear_pin(self, name: str) -> Awaitable[Model]:
        return self._acknowledge(self._catalog.clear_pin(name))

    def roll_back(self, reference: str) -> Awaitable[Model]:
        return self._acknowledge(self._catalog.roll_back(reference))

    def register(self, name: str, key: str, offset: int, size: int) -> Awaitable[None]:
        self._regions.register(name, key, offset, size)
        return self._front_ends.caught_up()

    def unregister(self, name: str) -> Awaitable[None]:
        self._regions.unregister(name)
        return self._front_ends.caught_up()

    async def _acknowledge(self, change: Awaitable[_Result]) -> _Result:
        result = await change
        if not self._catalog.is_ready:  # the change may be the cure
            with suppress(OSError):
                await self._catalog.assess_readiness()
            self._front_ends.report_health()
        await self._front_ends.caught_up()
        return result

    def _give_all_back(self) -> None:
        for number in list(self._borrowed):
            self.give_back(number)
