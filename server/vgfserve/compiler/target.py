"""What the compiler knows about a device. Plain data, so that tests can shrink any limit."""

from dataclasses import dataclass
from typing import Literal

WIDEST_ACCESS = 16  # bytes that a thread loads or stores at once: a vector of four words
SECTOR = 32  # bytes that a cache moves together
_THREADS_TO_FILL_A_MULTIPROCESSOR = 1024


@dataclass(frozen=True)
class MatrixShape:
    """A subgroup-scope cooperative multiply-add: int8 into int32 without saturation, or fp16 into fp32."""

    operand: Literal["int8", "fp16"]
    m: int
    n: int
    k: int


@dataclass(frozen=True)
class WorkgroupShape:
    """A workgroup of `threads` can multiply fp16 into fp32, at sizes that are multiples of m, n and k."""

    threads: int
    m: int
    n: int
    k: int


@dataclass(frozen=True)
class Target:
    """Limits and enabled features. The defaults are what every Vulkan 1.2 device guarantees."""

    is_cpu: bool = False
    multiprocessors: int = 16
    subgroup_size: int = 32
    # Vulkan does not report these. They are the words that a thread can keep before its compiler spills.
    registers: int = 256
    matrix_registers: int = 256  # in a kernel with cooperative matrices
    operand_threads: int | None = None  # if so few hold a matrix operand, the others hold copies of it

    max_workgroup_count: tuple[int, int, int] = (65535, 65535, 65535)
    max_workgroup_size: int = 128  # invocations, all along x
    max_shared_bytes: int = 16384
    max_bindings: int = 4  # storage buffers in one shader
    max_binding_bytes: int = 1 << 27
    max_buffer_bytes: int = 1 << 30
    binding_alignment: int = 256
    # llvmpipe silently leaves loops once an invocation has made this many iterations in all.
    loop_budget: int | None = None

    storage_8bit: bool = False  # storageBuffer8BitAccess
    storage_16bit: bool = False  # storageBuffer16BitAccess
    packed_dot_product: bool = False  # shaderIntegerDotProduct, with signed 4x8-bit products accelerated
    preserves_nan: bool = False  # shaderSignedZeroInfNanPreserveFloat32
    # Whether a kernel can ask for fp16 rounded to the nearest value. Otherwise a driver may truncate.
    rounds_halves: bool = False  # shaderFloat16 and shaderRoundingModeRTEFloat16
    # Whether it must then ask the same for fp32. Elsewhere it does not: NVIDIA would slow every division.
    has_one_rounding_mode: bool = False
    shuffles: bool = False  # subgroups can be held at `subgroup_size`, and their threads can exchange values
    # These need cooperativeMatrix, vulkanMemoryModel, shaderInt8, shaderFloat16, and subgroups that are held.
    matrix_shapes: tuple[MatrixShape, ...] = ()
    # These also need all of VK_NV_cooperative_matrix2 but its block loads.
    workgroup_shapes: tuple[WorkgroupShape, ...] = ()
    max_workgroup_matrix: int = 0  # rows or columns
    workgroup_matrix_bytes: int = 0  # of shared memory that the driver keeps for itself in such a kernel

    def matrix_shape(self, operand: str) -> MatrixShape | None:
        """The largest multiply-add for an element type, if there is any."""
        shapes = [shape for shape in self.matrix_shapes if shape.operand == operand]
        return max(shapes, key=lambda shape: shape.m * shape.n * shape.k, default=None)

    @property
    def threads_to_fill(self) -> int:
        """How many threads hide the latency of memory, if each does little arithmetic."""
        return self.multiprocessors * _THREADS_TO_FILL_A_MULTIPROCESSOR

    @property
    def binding_span(self) -> int:
        """How much of a tensor one binding covers. Larger tensors take several."""
        return 1 << self.max_binding_bytes.bit_length() - 1
