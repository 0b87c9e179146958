"""Starts the engine and the front end, and runs them until a signal or a device fault."""

import asyncio
import logging
import signal
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeAlias

from vgfserve.errors import PreconditionError
from vgfserve.frontend.address import Address
from vgfserve.frontend.server import FrontEnd, Listener
from vgfserve.protocol.control import Control
from vgfserve.protocol.engine import Engine, Observer
from vgfserve.protocol.models import ModelId
from vgfserve.protocol.settings import Settings
from vgfserve.protocol.statistics import Statistics
from vgfserve.store.store import Store
from vgfserve.supervisor.catalog import Catalog
from vgfserve.supervisor.metrics import Snapshot, serve_metrics
from vgfserve.supervisor.regions import RegionTable

log = logging.getLogger(__name__)

StartEngine: TypeAlias = Callable[[Settings, Store, Observer], Engine]

EXIT_DEVICE_FAULT = 3
_FAULT_NOTICE_SECONDS = 2.0  # how long health says NOT_SERVING before the process exits


@dataclass(frozen=True)
class Endpoints:
    listener: Listener
    metrics: Address | None
    shared_memory: bool
    drain_seconds: float


class Supervisor:
    """Make it on the event loop."""

    def __init__(self, settings: Settings, endpoints: Endpoints, start_engine: StartEngine) -> None:
        self._settings = settings
        self._endpoints = endpoints
        self._statistics = Statistics()
        self._stopping = asyncio.Event()
        self._is_live = True
        store = Store(settings.store, settings.max_store_bytes)
        self._engine = start_engine(settings, store, self)
        self._catalog = Catalog(store, self._engine, settings, self._statistics)
        control = Control(
            settings, self._catalog, RegionTable(enabled=endpoints.shared_memory), self._statistics
        )
        self._front_end = FrontEnd(endpoints.listener, self._engine, control)

    async def run(self) -> int:
        """Returns the process's exit status."""
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, self._on_signal, number)
        chores = [
            asyncio.create_task(self._repeat(chore))
            for chore in (self._catalog.follow_folder, self._catalog.follow_store)
        ]
        starting = asyncio.create_task(self._report_started())
        await self._report_health()
        if not self._settings.models:
            await starting
        await self._listen()

        await self._stopping.wait()
        starting.cancel()
        await self._report_health()
        with suppress(TimeoutError):
            async with asyncio.timeout(self._endpoints.drain_seconds):
                while self._is_live and self._front_end.has_work:
                    await asyncio.sleep(0.01)
        if not self._is_live:
            await self._report_health()
            await asyncio.sleep(_FAULT_NOTICE_SECONDS)
        await self._front_end.stop()
        for chore in chores:
            chore.cancel()
        self._engine.close()
        log.info("stopped")
        return 0 if self._is_live else EXIT_DEVICE_FAULT

    def batch_ran(self, model: ModelId, rows: int, seconds: float) -> None:
        self._statistics.batch_ran(model, rows, seconds, time.time())

    def device_lost(self, reason: str) -> None:
        self._is_live = False
        self._drain(reason)

    @property
    def _is_ready(self) -> bool:
        return self._catalog.started.is_set() and not self._stopping.is_set()

    def _on_signal(self, number: signal.Signals) -> None:
        log.info("draining", extra={"signal": number.name})
        asyncio.get_running_loop().remove_signal_handler(number)
        signal.signal(number, signal.SIG_DFL)  # a second one ends the process at once
        if self._is_live:
            self._drain("the server is shutting down")

    def _drain(self, reason: str) -> None:
        """Takes no more work; what was taken goes on."""
        self._stopping.set()
        self._engine.drain()
        self._front_end.drain(reason)

    async def _report_started(self) -> None:
        await self._catalog.started.wait()
        await self._report_health()

    async def _report_health(self) -> None:
        await self._front_end.report_health(live=self._is_live, ready=self._is_ready)

    async def _listen(self) -> None:
        """Port 0 stands for any free one, so the log names those that were taken."""
        fields = {"address": str(self._front_end.bind())}
        if address := self._endpoints.metrics:
            try:
                port = serve_metrics(self._snapshot, *address).server_port
            except OSError as error:
                raise PreconditionError(f"cannot serve metrics on {address}: {error.strerror}") from None
            fields["metrics"] = str(address._replace(port=port))
        await self._front_end.start()
        device = self._engine.device
        fields |= {"device": device.name, "backend": device.backend, "uploads": self._settings.uploads}
        if device.precision:
            fields["precision"] = device.precision
        log.info("listening", extra=fields)

    async def _snapshot(self) -> Snapshot:
        engine = await self._engine.status()
        return Snapshot(
            live=self._is_live,
            ready=self._is_ready,
            device=self._engine.device,
            engine=engine,
            series=self._statistics.copy_of_series(),
            busy_seconds=self._statistics.busy_seconds,
            queued_bytes=self._front_end.queued_bytes,
            streams=self._front_end.stream_count,
            broken_models=len({name for name, _ in self._catalog.folder_problems}),
        )

    async def _repeat(self, chore: Callable[[], Awaitable[None]]) -> None:
        last_problem = ""
        while True:
            try:
                await chore()
                last_problem = ""
            except Exception as error:
                if str(error) != last_problem:
                    last_problem = str(error)
                    expected = isinstance(error, OSError)
                    log.error(
                        "cannot check for changes", extra={"error": last_problem}, exc_info=not expected
                    )
            await asyncio.sleep(self._settings.poll_seconds)
