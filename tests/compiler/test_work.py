"""The count of a kernel's work must not fall below its arithmetic, nor so far above as to cut short runs."""

import math
from dataclasses import replace

import pytest

from tests.compiler.attention import exported, product
from tests.compiler.programs import compile_module
from tests.compiler.stateful import given, module_of
from tests.compiler.targets import HOPPER
from vgfserve.compiler import Kernel
from vgfserve.compiler.element_types import FP16, FP32
from vgfserve.compiler.work import Counts, count
from vgfserve.gpu.pace import Pace
from vgfserve.spirv.builder import Builder
from vgfserve.spirv.values import INT


def dispatches(inputs, output, target=HOPPER):
    return compile_module(module_of(inputs, [output], {}), target).dispatches


def work(dispatch):
    return dispatch.work * math.prod(dispatch.grid)


def test_loops_multiply_what_is_in_them():
    def counts(outer, inner):
        builder = Builder(128)
        array = builder.buffer(0, INT, 4, read_only=False)
        array[builder.integer(0)] = builder.integer(1)
        with builder.repeat(outer) as row, builder.repeat(inner) as column, builder.when(column < 3):
            array[row + column] = column
        return count(Kernel(builder.finish(), 1, None))

    assert counts(5, 7).accesses == 128 * (1 + 5 * 7)
    assert 9.5 < counts(50, 700).instructions / counts(5, 700).instructions < 10


def test_a_kernel_pays_for_no_more_of_a_table_than_it_can_read():
    lookup = Counts(instructions=1000, accesses=64)
    assert lookup.work(100, 1) < lookup.work(1 << 20, 1) == lookup.work(1 << 30, 1)


@pytest.mark.parametrize(
    ("dtype", "path", "products_in_an_instruction"), [(FP32, "vector", 1), (FP16, "cooperative-matrix", 8)]
)
def test_a_product_counts_its_multiplications(dtype, path, products_in_an_instruction):
    a, b = given(1, 2048, 4096, dtype=dtype), given(1, 4096, 1024, dtype=dtype)
    [dispatch] = (each for each in dispatches([a, b], product(a, b)) if each.path == path)
    assert 1 < work(dispatch) / (2048 * 4096 * 1024 / products_in_an_instruction) < 8


@pytest.mark.parametrize(
    ("queries", "target", "path", "products_in_an_instruction"),
    [
        (2048, HOPPER, "workgroup-attention", 8),
        (2048, replace(HOPPER, workgroup_shapes=()), "subgroup-attention", 8),
        (1, HOPPER, "stream-attention", 1),
    ],
)
def test_attention_counts_both_products(queries, target, path, products_in_an_instruction):
    inputs = [given(1, tokens, 8, 64, dtype=FP16) for tokens in (queries, 2048, 2048)]
    [dispatch] = dispatches(inputs, exported(*inputs), target)
    assert dispatch.path == path
    assert 1 < work(dispatch) / (2 * 8 * queries * 2048 * 64 / products_in_an_instruction) < 64


def test_the_layers_of_bert_at_batch_32_fit_one_submit_on_a_large_gpu_but_not_on_a_small_one():
    def seconds(pace):
        return 12 * sum(pace.dispatch_seconds(each.grid, each.work) for each in layer)

    heads = [given(32, 384, 12, 64, dtype=FP16) for _ in range(3)]
    layer = list(dispatches(heads, exported(*heads)))
    for depth, columns in (768, 2304), (768, 768), (768, 3072), (3072, 768):
        a, b = given(1, 32 * 384, depth, dtype=FP16), given(1, depth, columns, dtype=FP16)
        layer += dispatches([a, b], product(a, b))
    assert seconds(Pace(HOPPER.multiprocessors)) < Pace.submit_seconds < seconds(Pace(32))
