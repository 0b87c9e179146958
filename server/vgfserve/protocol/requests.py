"""The one form in which every protocol's requests reach the engine, and their results leave it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from vgfserve.errors import ServiceError
from vgfserve.protocol.models import RUN, ModelId
from vgfserve.protocol.tensors import Header, Shapes


@dataclass(frozen=True, slots=True, eq=False)  # by identity, which is quick to hash
class Layout:
    """What the front end's checks found out about a request, apart from its bytes. Like requests share it."""

    inputs: tuple[tuple[str, int], ...]  # names and bytes a row, in the request's order
    outputs: tuple[str, ...]
    results: tuple[Header, ...]  # those outputs, with any batch axis
    rows: int
    has_batch_axis: bool
    shapes: Shapes
    input_bytes: int
    output_bytes: int
    is_sized: bool = True  # False while `results` and `output_bytes` lack the shapes that are dynamic


@dataclass(slots=True)
class Request:
    """Checked and admitted already. Times are on the clock of `time.monotonic`, which processes share."""

    ticket: int  # chosen by the front end, and repeated in the result
    model: ModelId  # the engine goes by the digest; the rest is for its reports
    layout: Layout
    memory: memoryview  # the layout's inputs, dense and row-major, and then room for its outputs
    arrived: float
    deadline: float = float("inf")
    push_constants: Mapping[int, bytes] | None = None  # by executable
    method: str = RUN
    sequence: int = 0  # whose state the request uses; with 0, each row starts from the initial state
    priority: float = float("inf")  # of those that could share a batch, the lowest goes first
    max_batch_rows: int = 0  # of any batch that it leads; 0 for no limit of its own


class Result(NamedTuple):
    """Without an error, the outputs are in the request's memory. The engine touches that no more."""

    ticket: int
    error: ServiceError | None = None
    queue_seconds: float = 0.0
    gpu_seconds: float = 0.0
    total_seconds: float = 0.0
    batch_rows: int = 0
    load_seconds: float = 0.0  # the first part of `queue_seconds`, in which its model was loaded and built
