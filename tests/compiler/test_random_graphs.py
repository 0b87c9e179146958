"""However it is fused, a graph equals the reference model, and a batch equals its requests run one by one."""

import pytest

from tests.compiler.device import OTHER_DEVICES
from tests.compiler.random_graphs import SEEDS, random_case


@pytest.mark.parametrize("seed", SEEDS)
def test_random_graph(device, seed):
    case = random_case(seed)

    device.check(case)
    device.check(case, fuse=False, reuse_memory=False)
    device.check(case, batched=True)
    device.check(case, batched=seed % 2 == 1, limits=OTHER_DEVICES[seed // 2 % len(OTHER_DEVICES)])
    device.check(case, batched=seed % 2 == 0, several_results=True)
