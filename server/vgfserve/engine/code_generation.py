"""Predicts how long a CPU driver holds its one queue to generate machine code, at a plan's first run.

Fitted to Mesa 22's lavapipe on an EPYC core, with an empty cache. It is within a factor of two for
transformers, long chains of small kernels and single huge kernels alike.
"""

from vgfserve.runtime import Plan, hosting

# A longer stall is worth the start of a worker, and a run there.
_MAX_STALL_SECONDS = 2.0
_SPIRV_BYTES_PER_SECOND = 200_000
# The time also grows with the square of each kernel's size. At this size, that adds a second.
_LARGE_KERNEL_BYTES = 75_000


def would_stall_device(plan: Plan) -> bool:
    kernels = {kernel for program in hosting.programs_of(plan) for kernel in program.kernels}
    sizes = [len(kernel.spirv) for kernel in kernels]
    seconds = sum(size / _SPIRV_BYTES_PER_SECOND + (size / _LARGE_KERNEL_BYTES) ** 2 for size in sizes)
    return seconds > _MAX_STALL_SECONDS
