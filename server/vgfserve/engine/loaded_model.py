"""One model's life in the engine.

OPENING --> OPEN <--> RESIDENT
   |         |           |
   +---------+-----------+--> DRAINING --> CLOSED
"""

import asyncio
from collections.abc import Callable
from concurrent.futures import Future
from enum import Enum, auto

from vgfserve.engine.batch_queue import BatchQueue
from vgfserve.engine.model_files import ModelFiles
from vgfserve.errors import ServiceError
from vgfserve.protocol.tensors import Shapes
from vgfserve.runtime import CompiledExecution

_MAX_REMEMBERED_BUILDS = 256  # clients choose the shapes of a dynamic model, so they need a bound


class State(Enum):
    OPENING = auto()  # its files are being read; requests may queue already
    OPEN = auto()  # its files are mapped, and it has nothing on the device
    RESIDENT = auto()  # it has queues, built or being built
    DRAINING = auto()  # unloaded, damaged or unreadable: it finishes what it has, and gets nothing new
    CLOSED = auto()


_NEXT = {
    State.OPENING: {State.OPEN, State.DRAINING},
    State.OPEN: {State.RESIDENT, State.DRAINING},
    State.RESIDENT: {State.OPEN, State.DRAINING},
    State.DRAINING: {State.CLOSED},
    State.CLOSED: set(),
}

Free = Callable[[Callable[[], None]], Future[None]]


class LoadedModel:
    """Belongs to the event loop. Only its own methods change its state."""

    opened: "asyncio.Task[ServiceError | None]"  # ends, with any error, once `files` can be used

    def __init__(self, digest: str, compile_: Callable[[ModelFiles], CompiledExecution], free: Free) -> None:
        """`free` runs a function that frees something, off the event loop."""
        self.digest = digest
        self.holds = 0  # sequences, and calls under way, that need its files
        self.queues: set[BatchQueue] = set()
        self.shared: dict[tuple[str, Shapes], BatchQueue] = {}  # by method; those that are no stream's own
        self._state = State.OPENING
        self._files: ModelFiles | None = None
        self._compiled: CompiledExecution | None = None
        self._compile = compile_
        self._free = free
        self._freeing: list[tuple[Future[None], int]] = []  # slots being closed, and their bytes
        self._builds: set[tuple[str, Shapes, int]] = set()

    @property
    def state(self) -> State:
        return self._state

    @property
    def busy(self) -> bool:
        return bool(self.holds) or any(queue.busy for queue in self.queues)

    @property
    def device_bytes(self) -> int:
        """Without what is being freed, or making room would evict more than it needs to."""
        leaving = sum(size for closing, size in self._freeing if not closing.done())
        return max(self._compiled.device_bytes - leaving, 0) if self._compiled else 0

    @property
    def last_used(self) -> float:
        return max(queue.last_used for queue in self.queues)

    @property
    def files(self) -> ModelFiles:
        assert self._files, f"{self.digest} has no files while it is {self._state.name}"
        return self._files

    @property
    def compiled(self) -> CompiledExecution:
        """Hold the model or one of its queues while using it."""
        self._compiled = self._compiled or self._compile(self.files)
        return self._compiled

    def queue_name(self, method: str) -> str:
        return self._files.queue_name(method) if self._files else method

    def set_files(self, files: ModelFiles) -> None:
        if self._files or self._state is State.CLOSED:
            raise RuntimeError(f"{self.digest} cannot be opened again while it is {self._state.name}")
        self._files = files
        if self._state is State.OPENING:
            self._enter(State.OPEN)
            if self.queues:
                self._enter(State.RESIDENT)

    def add_queue(self, queue: BatchQueue) -> None:
        if self._state is State.CLOSED:
            raise RuntimeError(f"{self.digest} cannot take a queue once it is closed")
        self.queues.add(queue)
        if not queue.feedback:
            self.shared[queue.method, queue.shapes] = queue
        if self._state is State.OPEN:
            self._enter(State.RESIDENT)

    def remove_queue(self, queue: BatchQueue) -> None:
        """It must have nothing on the device."""
        self.queues.remove(queue)
        if not queue.feedback:
            del self.shared[queue.method, queue.shapes]
        self._freeing = [(closing, size) for closing, size in self._freeing if not closing.done()]
        for slot in queue.take_slots():
            self._freeing.append((self._free(slot.close), slot.execution.device_bytes))

    def evict(self) -> None:
        """Frees all that it has on the device. It must not be busy."""
        for queue in list(self.queues):
            self.remove_queue(queue)
        if self._compiled:
            self._free(self._compiled.close)
        self._compiled, self._freeing = None, []
        if self._state is State.RESIDENT:
            self._enter(State.OPEN)

    def drain(self) -> None:
        self._enter(State.DRAINING)

    def close(self) -> None:
        """It must be draining, and not busy."""
        self._enter(State.CLOSED)
        self.evict()
        if self._files:
            self._free(self._files.close)
        self._files = None

    def was_built(self, queue: BatchQueue, size: int) -> bool:
        """If so, building it again is quick and safe."""
        return (queue.method, queue.shapes, size) in self._builds

    def note_build(self, queue: BatchQueue, size: int) -> None:
        if len(self._builds) >= _MAX_REMEMBERED_BUILDS:
            self._builds.clear()
        self._builds.add((queue.method, queue.shapes, size))

    def _enter(self, state: State) -> None:
        if state not in _NEXT[self._state]:
            raise RuntimeError(f"{self.digest} cannot go from {self._state.name} to {state.name}")
        self._state = state
