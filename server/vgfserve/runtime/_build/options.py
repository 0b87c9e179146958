"""What the caller chooses about a compilation."""

from dataclasses import dataclass, field
from enum import IntEnum, StrEnum

from vgfserve.compiler import Precision
from vgfserve.gpu.api import Handle
from vgfserve.runtime._errors import UsageError


@dataclass(frozen=True)
class Limits:
    """What a compiled execution may cost. Each limit is checked before the cost is paid."""

    max_operators: int | None = None  # in one graph
    max_device_bytes: int | None = None  # its weights and all its open executions
    max_compile_seconds: float | None = None  # for one batch size and set of shapes


class RobustAccess(IntEnum):
    """What an access out of bounds does. The values are those of VkPipelineRobustness*Behavior."""

    DEVICE_DEFAULT = 0
    DISABLED = 1
    ROBUST = 2
    ROBUST_2 = 3


@dataclass(frozen=True)
class Robustness:
    buffers: RobustAccess = RobustAccess.ROBUST
    images: RobustAccess = RobustAccess.DEVICE_DEFAULT


class StatisticsMode(IntEnum):
    """Which counters a neural accelerator collects, as in VkNeuralAcceleratorStatisticsModeARM."""

    DISABLED = 0
    STATISTICS_0 = 1
    STATISTICS_1 = 2


@dataclass(frozen=True)
class SessionOptions:
    """How pipelines are built."""

    pipeline_cache: Handle | None = None  # the caller's VkPipelineCache, in place of the context's disk cache
    robustness: Robustness | None = None  # for shaders, which are otherwise as robust as the device allows
    neural_statistics: StatisticsMode | None = None
    precision: Precision | str = Precision.DEFAULT  # of graphs' floats; a level, or its name in any case

    def __post_init__(self) -> None:
        try:
            level = Precision(str(self.precision).strip().lower())
        except ValueError:
            raise UsageError(
                f"the precision must be strict, default or fast, not {self.precision!r}"
            ) from None
        object.__setattr__(self, "precision", level)


class BinaryStorage(StrEnum):
    IMPLEMENTATION_MANAGED = "implementation-managed"  # the driver copies the bytes
    APPLICATION_BACKED = "application-backed"  # the driver may go on reading them, so they must not change


@dataclass(frozen=True)
class DataGraphBinary:
    """A graph that a vendor's compiler has already built. `selector` picks one of several pipelines in it."""

    data: bytes | memoryview = field(repr=False)
    storage: BinaryStorage = BinaryStorage.IMPLEMENTATION_MANAGED
    selector: bytes = b""
