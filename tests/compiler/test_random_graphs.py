"""However it is fused, a graph equals the reference model, and a batch equals its requests run one by one."""

from dataclasses import replace

import numpy as np
import pytest

from tests.compiler import stateful
from tests.compiler.device import MINIMAL, OTHER_DEVICES
from tests.compiler.programs import read_module
from tests.compiler.random_graphs import SEEDS, random_case
from tests.compiler.random_state import StateCase
from vgfserve.compiler import Precision
from vgfserve.vgf import read_vgf


@pytest.mark.parametrize("seed", SEEDS)
def test_random_graph(device, seed):
    case = random_case(seed)

    device.check(case)
    device.check(case, fuse=False, reuse_memory=False)
    device.check(case, batched=True)
    device.check(case, batched=seed % 2 == 1, limits=OTHER_DEVICES[seed // 2 % len(OTHER_DEVICES)])


@pytest.mark.parametrize("seed", SEEDS)
def test_random_graph_at_the_default_precision(device, seed):
    case = random_case(seed, precision=Precision.DEFAULT)

    device.check(case, batched=seed % 2 == 1, limits=OTHER_DEVICES[1] if seed % 3 else None)


@pytest.mark.parametrize("seed", SEEDS[::2])
def test_random_graph_from_slots_to_slots(device, seed):
    case = random_case(seed)
    file, module = read_vgf(case.vgf), read_module(case.vgf)
    # Where operators cancel, the converter aliases an output to an input, and the graph lacks that output.
    names = {output.resource: output.name for output in file.outputs}
    written = [names[slot.resource] for slot in file.segments[0].outputs]
    case = replace(case, outputs={name: case.outputs[name] for name in written})
    before = [*case.inputs.values(), *(np.ones_like(x.data) for x in case.outputs.values())]

    limits = OTHER_DEVICES[seed // 2 % 4]
    _, _, after = stateful.run(
        device, stateful.through_state(module), [], before, limits=limits, precision=case.precision
    )

    case.check(dict(zip(case.outputs, after[len(case.inputs) :], strict=True)))


@pytest.mark.parametrize("seed", SEEDS)
def test_random_updates_of_state(device, seed):
    case = StateCase(seed)
    inputs, before = ([x.data for x in tensors] for tensors in (case.inputs, case.states))

    for options in {}, [{"limits": MINIMAL}, {"fuse": False}][seed % 2]:
        _, outputs, after = stateful.run(device, case.module, inputs, before, **options)
        for got, expected in zip(outputs + after, case.outputs + case.updates, strict=True):
            np.testing.assert_array_equal(got, expected.data)
