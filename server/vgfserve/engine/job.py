"""A request inside the engine."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from vgfserve.protocol.requests import Request
from vgfserve.protocol.tensors import Tensor

if TYPE_CHECKING:
    from vgfserve.engine.batch_queue import BatchQueue


class Job:
    """Its rows may be spread over several batches."""

    __slots__ = ("gpu_seconds", "outputs", "queue", "queue_seconds", "request", "rows_done", "rows_sent")

    def __init__(self, request: Request, queue: "BatchQueue") -> None:
        self.request = request
        self.queue = queue
        self.rows_sent = 0
        self.rows_done = 0
        self.queue_seconds = 0.0
        self.gpu_seconds = 0.0
        self.outputs: Sequence[Tensor] = ()
