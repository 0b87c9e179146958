"""Devices that need not exist."""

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
