"""Fused equals unfused equals the reference model, and a batch equals its requests run one by one."""

import pytest

from tests.compiler.device import DOT_PRODUCTS, MINIMAL
from tests.compiler.random_graphs import SEEDS, random_case

# Kernels are tiled by these, so a CPU can run the tilings that small and large GPUs get.
OTHER_DEVICES = [
    DOT_PRODUCTS | {"is_cpu": False, "multiprocessors": 1},
    {"is_cpu": False, "multiprocessors": 132},
    MINIMAL,
    MINIMAL | {"is_cpu": False, "multiprocessors": 4},
    {"max_workgroup_count": (3, 5, 65535), "max_binding_bytes": 1 << 16, "max_workgroup_size": 64},
]


@pytest.mark.parametrize("seed", SEEDS)
def test_random_graph(device, seed):
    case = random_case(seed)

    device.check(case)
    device.check(case, fuse=False, reuse_memory=False)
    device.check(case, batched=True)
    device.check(case, batched=seed % 2 == 1, limits=OTHER_DEVICES[seed // 2 % len(OTHER_DEVICES)])
