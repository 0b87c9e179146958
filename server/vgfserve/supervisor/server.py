"""Starts the engines and the front ends, and runs them until a signal, or until a device stays lost."""

import asyncio
import logging
import os
import signal
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass

from vgfserve.errors import PreconditionError
from vgfserve.protocol.board import Board
from vgfserve.protocol.control import Health
from vgfserve.protocol.engine import Device
from vgfserve.protocol.listener import Address, Credentials, Listener
from vgfserve.protocol.settings import Settings
from vgfserve.protocol.trace_settings import read_trace_settings
from vgfserve.signals import die_on
from vgfserve.store.store import Store
from vgfserve.supervisor.catalog import Catalog
from vgfserve.supervisor.child import Child, reap_orphans
from vgfserve.supervisor.credentials import CredentialWatch
from vgfserve.supervisor.engine_keeper import EngineKeeper
from vgfserve.supervisor.engines import Engines
from vgfserve.supervisor.front_ends import FrontEnds
from vgfserve.supervisor.metrics import EngineSnapshot, Snapshot
from vgfserve.supervisor.metrics_port import open_metrics_port
from vgfserve.supervisor.regions import RegionTable
from vgfserve.supervisor.service import ControlService
from vgfserve.supervisor.statistics import Statistics
from vgfserve.supervisor.tree import Tree
from vgfserve.supervisor.version_series import VersionSurvey

log = logging.getLogger(__name__)

_FAULT_NOTICE_SECONDS = 2.0  # how long health says NOT_SERVING before the process exits


@dataclass(frozen=True)
class Endpoints:
    listener: Listener  # its ports are reserved
    read_credentials: Callable[[], Credentials]  # blocks
    metrics: Address | None
    drain_seconds: float
    logs: tuple[str, str]  # their level and format


class Supervisor:
    """Make it on the event loop. Its children start at once, and import what they need side by side."""

    def __init__(self, settings: Settings, endpoints: Endpoints) -> None:
        self._settings = settings
        self._endpoints = endpoints
        self._stopping = asyncio.Event()
        self._stop_reason = ""
        self._status = 0
        self._devices: list[Device] = []  # once all have been opened
        store = Store(settings.store, settings.max_store_bytes)
        sizes = settings.front_ends, len(settings.devices)
        memory = Board.create_memory(*sizes)
        board = Board(os.dup(memory), *sizes)
        tree = self._tree = Tree(settings, endpoints.logs, board, memory, Statistics(), self._give_up)
        front_ends = self._front_ends = FrontEnds(tree, endpoints.listener, self._health)
        keepers = [
            EngineKeeper(tree, index, front_ends, store.quarantine) for index in range(len(settings.devices))
        ]
        self._engines = Engines(tree, keepers)
        self._catalog = Catalog(store, tree, self._engines, front_ends)
        self._versions = VersionSurvey(self._catalog, tree.statistics)
        self._regions = RegionTable(front_ends)
        self._credentials = CredentialWatch(
            endpoints.read_credentials, endpoints.listener.credentials, front_ends.set_credentials
        )
        soon = asyncio.get_running_loop().call_soon_threadsafe
        store.blobs.on_hashed = lambda status, digest: soon(self._engines.remember_digest, status, digest)

    async def run(self) -> int:
        """Returns the process's exit status, once no child is left."""
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, self._on_signal, number)
        starting, stopping = asyncio.create_task(self._start()), asyncio.create_task(self._stopping.wait())
        try:
            await asyncio.wait([starting, stopping], return_when=asyncio.FIRST_COMPLETED)
            if starting.done():
                starting.result()
                await stopping
                await self._wind_down()
        finally:
            for task in (starting, stopping, *self._tree.tasks):
                task.cancel()
            await asyncio.gather(*(child.end() for child in self._children))
        log.info("stopped")
        return self._status

    @property
    def _children(self) -> list[Child]:
        return [*(keeper.child for keeper in self._engines.keepers), *self._front_ends.children]

    def _health(self) -> Health:
        has_started = self._catalog.started.is_set() and not self._stopping.is_set()
        is_serving = has_started and bool(self._engines.running)
        return Health(not self._status, is_serving, is_serving and self._catalog.is_ready)

    def _why_not_live(self) -> str:
        return "" if self._health().live else self._stop_reason

    def _why_not_ready(self) -> str:
        """A front end that gives its health is listening. From here, that needs a look of its own."""
        if self._health().ready:
            return "" if self._front_ends.count else "no front end is listening"
        if self._stopping.is_set():
            return self._stop_reason
        if not self._engines.running:
            return "no engine is running"
        if not self._catalog.started.is_set():
            return "the models are loading"
        return "models cannot be served; `vgf-serve models` and the log say why"

    async def _start(self) -> None:
        """Port 0 stands for any free one, so the log names those that were taken."""
        listener = self._endpoints.listener
        fields: dict[str, object] = {"address": str(listener.address)}
        if listener.http_address:
            fields["http"] = str(listener.http_address)
        if self._endpoints.metrics:  # first, so that a slow start passes as live
            fields["metrics"] = str(self._open_metrics_port(self._endpoints.metrics))
        for problem in read_trace_settings().problems:
            log.warning("tracing has a problem", extra={"error": problem})
        await self._engines.start()
        devices = self._devices = [keeper.device for keeper in self._engines.keepers]
        for chore in (
            self._catalog.follow_folder,
            self._catalog.follow_store,
            self._credentials.check,
            self._tidy,
        ):
            self._tree.spawn(self._repeat(chore))
        ready = self._tree.spawn(self._report_started())
        if not self._settings.models:
            await ready
        await self._front_ends.start(devices[0], self._serve_front_end)
        fields |= {"device": ", ".join(device.name for device in devices), "backend": devices[0].backend}
        fields |= {"uploads": self._settings.uploads, "front_ends": self._settings.front_ends}
        if devices[0].precision:
            fields["precision"] = devices[0].precision
        log.info("listening", extra=fields)

    def _open_metrics_port(self, address: Address) -> Address:
        probes = {"live": self._why_not_live, "ready": self._why_not_ready}
        try:
            return address._replace(port=open_metrics_port(address, self._snapshot, probes))
        except OSError as error:
            raise PreconditionError(f"cannot serve metrics on {address}: {error.strerror}") from None

    def _serve_front_end(self, lifetime: ExitStack) -> ControlService:
        statistics = self._tree.statistics
        return ControlService(
            self._catalog, self._regions, statistics, self._engines, self._front_ends, lifetime
        )

    async def _report_started(self) -> None:
        await self._catalog.started.wait()
        self._front_ends.report_health()

    def _on_signal(self, number: signal.Signals) -> None:
        log.info("draining", extra={"signal": number.name})
        asyncio.get_running_loop().remove_signal_handler(number)
        die_on(number)  # a second one ends the process at once, and so the tree
        if not self._status:
            self._drain("the server is shutting down")

    def _give_up(self, reason: str, status: int) -> None:
        self._status = self._status or status
        self._drain(reason)
        self._front_ends.give_up(reason)

    def _drain(self, reason: str) -> None:
        """Takes no more work; what was taken goes on."""
        self._stopping.set()
        self._stop_reason = reason
        self._engines.drain()
        self._front_ends.drain(reason)

    async def _wind_down(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(self._endpoints.drain_seconds):
                await self._front_ends.drained()
        if self._status:
            await asyncio.sleep(_FAULT_NOTICE_SECONDS)
        await self._front_ends.stop()

    async def _snapshot(self) -> Snapshot:
        await asyncio.gather(self._front_ends.refresh(), self._engines.refresh(), self._versions.refresh())
        board = self._tree.board
        return Snapshot(
            ready=not self._why_not_ready(),
            devices=frozenset(self._devices),
            engines=[
                EngineSnapshot(
                    each.status + each.past, each.is_running, each.is_lost, each.busy_seconds, each.restarts
                )
                for each in self._engines.keepers
            ],
            front_ends=self._front_ends.count,
            front_end_restarts=self._front_ends.restarts,
            children=[child.pid for child in self._children],
            series=self._tree.statistics.series(),
            versions=self._versions.series(),
            waiting_for_engines=self._front_ends.waiting,
            queued_bytes=sum(board.queued_bytes),
            streams=sum(board.streams),
            broken_models=len({name for name, _ in self._catalog.all_folder_problems}),
            has_source_problem=bool(self._catalog.source_problem),
            has_credentials_problem=self._credentials.has_problem,
        )

    async def _tidy(self) -> None:
        self._engines.withdraw_evicted()
        reap_orphans({child.pid for child in self._children})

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
            self._front_ends.report_health()
            await asyncio.sleep(self._settings.poll_seconds)
