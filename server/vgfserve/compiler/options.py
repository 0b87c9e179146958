"""What the caller chooses about a compilation."""

import time
from dataclasses import dataclass
from threading import Event

from vgfserve.compiler.errors import BudgetExceededError, CompileInterruptedError
from vgfserve.compiler.precision import Precision
from vgfserve.compiler.schedule.schedules import Schedule

Strides = tuple[int, ...] | None


@dataclass(frozen=True)
class Options:
    """Choices that change the program."""

    batch: int = 1
    slots: int = 1  # how many sequences' tensors each buffer of state holds
    # Byte strides of each input and output, in the graph's order. None, or no entry, means dense.
    input_strides: tuple[Strides, ...] = ()
    output_strides: tuple[Strides, ...] = ()
    precision: Precision = Precision.DEFAULT
    fuse: bool = True
    reuse_memory: bool = True
    # For tests and benchmarks, in the order of `list_schedules`. None, or no entry, forces nothing.
    schedules: tuple[Schedule | None, ...] = ()
    verify: bool = False  # check the IR after the importer and every pass, and the cost model's choices


@dataclass(frozen=True)
class Budget:
    """What a compilation may cost. Each limit is checked before the cost is paid."""

    max_operators: int | None = None
    max_bytes: int | None = None  # constants, scratch, inputs and outputs together
    deadline: float | None = None  # on the clock of time.monotonic
    interrupted: Event | None = None  # another thread may set it

    def check_operators(self, count: int) -> None:
        if self.max_operators is not None and count > self.max_operators:
            raise BudgetExceededError(
                f"the graph has {count} operators; the limit on operators per graph is {self.max_operators}"
            )

    def check_bytes(self, size: int, what: str) -> None:
        if self.max_bytes is not None and size > self.max_bytes:
            raise BudgetExceededError(
                f"{what} needs {size} bytes; the limit on device memory per model is {self.max_bytes} bytes"
            )

    def check_time(self) -> None:
        if self.interrupted and self.interrupted.is_set():
            raise CompileInterruptedError
        if self.deadline is not None and time.monotonic() > self.deadline:
            raise BudgetExceededError("compiling the graph took longer than the limit on compile time")


DEFAULTS = Options()
UNLIMITED = Budget()
