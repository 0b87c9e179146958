"""A request inside the engine."""

from collections.abc import Hashable
from typing import TYPE_CHECKING

from vgfserve.errors import ServiceError
from vgfserve.protocol.requests import Request

if TYPE_CHECKING:
    from vgfserve.engine import sequences
    from vgfserve.engine.batch_queue import BatchQueue


class Job:
    """Its rows may be spread over several batches."""

    __slots__ = (
        "error",
        "gpu_seconds",
        "queue",
        "queue_seconds",
        "request",
        "rows_done",
        "rows_sent",
        "sequence",
    )

    def __init__(self, request: Request, queue: "BatchQueue", sequence: "sequences.Sequence | None") -> None:
        self.request = request
        self.queue = queue
        self.sequence = sequence
        self.rows_sent = 0
        self.rows_done = 0  # back from the device, whatever came of them
        self.queue_seconds = 0.0
        self.gpu_seconds = 0.0
        self.error: ServiceError | None = None  # its result, once no batch uses its memory

    @property
    def slab(self) -> Hashable:
        """Where its state is. None if each of its rows starts from the initial state."""
        return self.sequence.slab if self.sequence else None
