"""A request inside a front end."""

import time
from collections.abc import Callable, Mapping

from vgfserve.frontend.caller import Caller
from vgfserve.protocol.models import RUN, Model
from vgfserve.protocol.requests import Layout, Result


class Ticket:
    """One request, from its arrival until its answer has been written or its client has left.

    Its protocol fills in the fields as it learns them. `done` is called once there is a `result`.
    """

    __slots__ = (
        "arrived",
        "caller",
        "done",
        "home",
        "id",
        "is_closed",
        "layout",
        "memory",
        "method",
        "model",
        "number",
        "priority",
        "push_constants",
        "result",
        "sequence",
        "start",
        "timeout",
        "users",
    )

    layout: Layout
    start: int  # of its memory, in the arena

    def __init__(self, number: int, caller: Caller, done: Callable[[], object]) -> None:
        self.number = number
        self.caller: Caller | None = caller  # until it is closed
        self.done = done
        self.arrived = time.monotonic()
        self.id: object = ""  # for logs
        self.model: Model | None = None
        self.method = RUN
        self.timeout: float | None = None
        self.push_constants: Mapping[int, bytes] | None = None
        self.priority = 0  # 1 is the most urgent, and 0 is the model's default
        self.sequence = 0
        self.home: int | None = None  # the engine, if the sequence is a named one
        self.result: Result | None = None
        self.memory: memoryview | None = None  # its inputs, and then its outputs
        self.users = 0  # an engine, or threads, that may touch that memory even after its client has left
        self.is_closed = False

    @property
    def outputs(self) -> memoryview:
        """Of a request that has succeeded, until it is `answered` or closed."""
        assert self.memory is not None
        return self.memory[self.layout.input_bytes :]
