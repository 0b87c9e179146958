"""Every kernel passes spirv-val, also those for hardware that this machine lacks."""

import itertools
from dataclasses import replace

import pytest

from tests.compiler import shorthand as s
from tests.compiler.assembly import assemble
from tests.compiler.programs import compile_vgf
from tests.compiler.random_graphs import SEEDS, random_case
from tests.compiler.signatures import BUILDERS, operator_case
from tests.compiler.targets import HOPPER
from tests.support.tosa import Graph
from vgfserve.compiler import Target
from vgfserve.spirv.builder import Builder
from vgfserve.spirv.enums import Capability

WITHOUT_MATRICES = replace(HOPPER, matrix_shapes=(), workgroup_shapes=())


def kernels(vgf, target, **options):
    found = compile_vgf(vgf, target, **options).kernels
    assert found
    return found


@pytest.mark.parametrize("name", sorted(BUILDERS))
def test_kernels_of_each_operator(validate, name):
    for target in Target(), WITHOUT_MATRICES:
        for kernel in kernels(operator_case(name).vgf, target):
            validate(kernel)


@pytest.mark.parametrize("seed", SEEDS)
def test_kernels_of_random_graphs(validate, device, seed):
    vgf, own = random_case(seed).vgf, replace(device.target, matrix_shapes=())
    wide = replace(WITHOUT_MATRICES, subgroup_size=64)
    for target, options in (own, {}), (wide, {}), (WITHOUT_MATRICES, {"batch": 32}):
        for kernel in kernels(vgf, target, **options):
            validate(kernel)


@pytest.mark.parametrize("name", ["conv2d", "conv3d", "matmul", "transpose_conv2d"])
def test_matrix_kernels_of_each_contraction(validate_matrices, name):
    found = kernels(operator_case(name).vgf, HOPPER)

    assert any(kernel.subgroup_size for kernel in found)
    for kernel in found:
        validate_matrices(kernel)


def test_matrix_kernels_of_random_graphs(validate_matrices, device):
    cases = itertools.product(SEEDS, [(device.target, 1), (HOPPER, 1), (HOPPER, 32)])
    found = {
        kernel
        for seed, (target, batch) in cases
        for kernel in kernels(random_case(seed).vgf, target, batch=batch)
    }

    assert any(kernel.subgroup_size for kernel in found)
    for kernel in found:
        validate_matrices(kernel)


@pytest.mark.parametrize(
    ("validator", "target", "capability"),
    [
        ("validate", WITHOUT_MATRICES, Capability.DOT_PRODUCT),
        ("validate_matrices", HOPPER, Capability.COOPERATIVE_MATRIX_KHR),
    ],
    ids=["dot-product", "cooperative-matrix"],
)
def test_a_kernel_that_forgets_a_capability_is_caught(request, monkeypatch, validator, target, capability):
    validate, graph, require = request.getfixturevalue(validator), Graph(), Builder.require
    vgf = assemble(graph, s.convolution(graph, graph.input((1, 4, 4, 16), "i8"), s.integers((16, 1, 1, 16))))
    validate(*kernels(vgf, target))
    monkeypatch.setattr(
        Builder, "require", lambda self, wanted, *rest: wanted == capability or require(self, wanted, *rest)
    )
    (broken,) = kernels(vgf, target)

    for _ in range(2):  # a failure is not remembered as a pass
        with pytest.raises(AssertionError, match=r"(?i)capabilit"):
            validate(broken)
