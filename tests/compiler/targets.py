"""Devices that need not exist."""

from dataclasses import replace

from vgfserve.compiler.target import MatrixShape, Target, WorkgroupShape

# As an H100 or H200 describes itself.
HOPPER = Target(
    multiprocessors=132,
    max_workgroup_count=(2**31 - 1, 65535, 65535),
    max_workgroup_size=1024,
    max_shared_bytes=49152,
    max_bindings=1 << 20,
    max_binding_bytes=2**32 - 1,
    max_buffer_bytes=2**32 - 2**21,
    binding_alignment=16,
    storage_8bit=True,
    storage_16bit=True,
    packed_dot_product=True,
    preserves_nan=True,
    rounds_halves=True,
    shuffles=True,
    matrix_shapes=(
        *(MatrixShape("fp16", 16, n, k) for n, k in ((16, 16), (8, 16), (8, 8))),
        *(MatrixShape("int8", 16, n, 32) for n in (16, 8)),
    ),
    workgroup_shapes=(
        WorkgroupShape(32, 16, 16, 16),
        WorkgroupShape(64, 16, 16, 16),
        WorkgroupShape(128, 32, 16, 16),
        WorkgroupShape(256, 32, 32, 16),
    ),
    max_workgroup_matrix=1024,
    workgroup_matrix_bytes=8192,
)

# As Mesa's drivers describe theirs. `.ci/run vendors` fails if one no longer does.
_MESA = Target(
    max_workgroup_count=(2**31 - 1, 65535, 65535),
    max_workgroup_size=1024,
    max_shared_bytes=49152,
    max_bindings=1 << 20,
    max_binding_bytes=2**31 - 1,
    max_buffer_bytes=1 << 31,
    binding_alignment=16,
    storage_8bit=True,
    storage_16bit=True,
    packed_dot_product=True,
    preserves_nan=True,
    rounds_halves=True,
    shuffles=True,
)
VEGA = replace(_MESA, multiprocessors=60, subgroup_size=64, operand_threads=16, max_shared_bytes=65536)
RDNA = replace(
    VEGA,
    multiprocessors=96,
    subgroup_size=32,
    matrix_shapes=(MatrixShape("int8", 16, 16, 16), MatrixShape("fp16", 16, 16, 16)),
)
AMPERE = replace(
    _MESA,
    multiprocessors=82,
    matrix_shapes=(*HOPPER.matrix_shapes, MatrixShape("int8", 16, 8, 16), MatrixShape("int8", 8, 8, 16)),
)
XE = replace(_MESA, subgroup_size=16, registers=64, matrix_registers=72, has_one_rounding_mode=True)
XE2 = replace(
    XE, registers=128, matrix_shapes=(MatrixShape("fp16", 8, 16, 16), MatrixShape("int8", 8, 16, 32))
)
APPLE = replace(_MESA, max_shared_bytes=32768, packed_dot_product=False)
ADRENO = replace(APPLE, subgroup_size=64, max_workgroup_count=(65535,) * 3, max_binding_bytes=1 << 27)
