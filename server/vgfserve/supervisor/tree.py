"""What the keepers of the server's processes share."""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, field
from typing import Any

from vgfserve.protocol.board import Board
from vgfserve.protocol.settings import Settings
from vgfserve.supervisor.statistics import Statistics

log = logging.getLogger(__name__)

EXIT_FAILURE, EXIT_DEVICE_FAULT = 1, 3


@dataclass
class Tree:
    settings: Settings
    logs: tuple[str, str]  # their level and format
    board: Board
    board_memory: int
    statistics: Statistics
    give_up: Callable[[str, int], None]  # ends the server, for this reason and with this exit status
    tasks: set["asyncio.Task[None]"] = field(default_factory=set)

    def spawn(self, work: Coroutine[Any, Any, None]) -> "asyncio.Task[None]":
        """For work that nobody awaits. If it fails, the server ends, and does not go on without it."""
        task = asyncio.create_task(work)
        self.tasks.add(task)
        task.add_done_callback(self._finish)
        return task

    def _finish(self, task: "asyncio.Task[None]") -> None:
        self.tasks.remove(task)
        if not task.cancelled() and (error := task.exception()):
            log.error("internal error", exc_info=error)
            self.give_up("the supervisor failed", EXIT_FAILURE)
