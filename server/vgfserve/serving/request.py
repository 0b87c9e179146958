"""One request on its way through the scheduler, and the bound on the memory that all of them hold."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from vgfserve.serving.content import Layout, Tensor
from vgfserve.serving.errors import LimitError
from vgfserve.serving.model import Model
from vgfserve.serving.scattered import Scattered

Data: TypeAlias = memoryview | Scattered


class Quota:
    """Bytes of requests and responses that the server holds."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.used = 0

    def take(self, size: int) -> None:
        if self.used + size > self.limit:
            raise LimitError(
                f"the server is overloaded: the request needs {size} bytes and {self.used} are queued; "
                f"the limit on queued bytes is {self.limit} (--max-queued-bytes)"
            )
        self.used += size

    def give_back(self, size: int) -> None:
        self.used -= size


class Request:
    """`done` is called once, on the event loop, with `outputs` or `error` set; unless it is cancelled."""

    # Defaults live on the class, so that making a request sets only what differs.
    deadline = float("inf")  # on the clock of time.monotonic, as are all times here
    push_constants: Mapping[Any, bytes] | None = None
    layout: Layout
    data: Sequence[Data] = ()  # parallel to layout.inputs

    finished = False
    error: BaseException | None = None
    outputs: Sequence[Tensor] = ()
    queue_seconds = 0.0
    gpu_seconds = 0.0
    total_seconds = 0.0
    batch_rows = 0

    # The scheduler's own.
    lane: Any = None
    held = 0  # bytes taken from the quota
    has_room_for_outputs = False  # whether that covers its dynamic outputs
    rows_sent = 0
    rows_done = 0
    withdraw: "Callable[[Request], None]"

    def __init__(self, model: Model, done: "Callable[[Request], None]", id: object, arrived: float) -> None:
        self.model = model
        self.done = done
        self.id = id  # for logs
        self.arrived = arrived

    def cancel(self) -> None:
        """Rows that have not yet been sent to the device never will be."""
        if not self.finished:
            self.withdraw(self)
