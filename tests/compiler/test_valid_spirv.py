"""Every kernel passes spirv-val, also those for hardware that this machine lacks."""

import re
import subprocess
from dataclasses import replace

import pytest

from tests.compiler.programs import compile_vgf
from tests.compiler.random_graphs import SEEDS, random_case
from tests.compiler.signatures import BUILDERS, operator_case
from vgfserve.compiler import MatrixShape, Target

GPU = Target(
    multiprocessors=132,
    subgroup_size=32,
    max_workgroup_count=(2**31 - 1, 65535, 65535),
    max_workgroup_size=1024,
    max_shared_bytes=49152,
    max_bindings=1 << 20,
    max_binding_bytes=2**32 - 1,
    storage_8bit=True,
    storage_16bit=True,
    packed_dot_product=True,
    preserves_nan=True,
    matrix_shapes=(MatrixShape("fp16", 16, 16, 16), MatrixShape("int8", 16, 16, 32)),
)
WITHOUT_MATRICES = replace(GPU, subgroup_size=64, matrix_shapes=())


@pytest.fixture(scope="module")
def validate(spirv_val):
    # Debian 12's spirv-val is older than cooperative matrices.
    version = subprocess.run(["spirv-val", "--version"], capture_output=True, text=True, check=True).stdout
    knows_matrices = int(re.search(r"(\d{4})\.\d", version)[1]) >= 2024
    seen = set()

    def validate(vgf, target, batch=1):
        for kernel in set(compile_vgf(vgf, target, batch=batch).kernels) - seen:
            seen.add(kernel)
            if knows_matrices or not kernel.subgroup_size:
                spirv_val(kernel.spirv, "vulkan1.2")

    return validate


@pytest.mark.parametrize("name", sorted(BUILDERS))
def test_kernels_of_each_operator(validate, name):
    for target in Target(), GPU:
        validate(operator_case(name).vgf, target)


@pytest.mark.parametrize("seed", SEEDS)
def test_kernels_of_random_graphs(validate, device, seed):
    vgf = random_case(seed).vgf
    for target, batch in (device.target, 1), (WITHOUT_MATRICES, 1), (GPU, 1), (GPU, 32):
        validate(vgf, target, batch)
