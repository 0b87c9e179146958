"""What look-ups, cache writes and sorts cost. Their results are checked with the other cases."""

import math

import pytest

from tests.support.programs import load_case
from vgfserve import pte
from vgfserve.compiler import Space, Target, aten, compile_graph
from vgfserve.compiler.aten.ordering import argsort, scan
from vgfserve.compiler.aten.tensor import Tensor
from vgfserve.compiler.element_types import FP32
from vgfserve.compiler.ir import Graph, Node
from vgfserve.compiler.module import GraphModule, Port

LAVAPIPE = Target(is_cpu=True, subgroup_size=8, max_bindings=16, loop_budget=65535)
VOCABULARY = 151_936


def compiled(module):
    return compile_graph(module, [port.shape for port in module.inputs], LAVAPIPE)


def test_a_token_costs_a_look_up_a_row_of_the_cache_and_one_check():
    program = aten.import_program(pte.read_pte(load_case("indexing", "one_token").program))
    [step] = program.methods["forward"].lower().steps

    code = compiled(step.module)

    assert len(code.dispatches) == 3
    assert not code.scratch_sizes
    assert [constant.size for constant in code.constants] == [9 * 8 * 4]
    writers = [
        each for each in code.dispatches if any(x.space is Space.STATE and x.writes for x in each.bindings)
    ]
    assert [each.path for each in writers] == ["scatter"]


@pytest.mark.parametrize(
    "operation",
    [
        lambda x: argsort(x, 50, descending=True),
        lambda x: argsort(x, VOCABULARY),
        lambda x: scan(x.unsqueeze(-1), Tensor.__add__),
    ],
    ids=["topk", "sort", "cumsum"],
)
def test_a_whole_vocabulary_takes_few_kernels_and_little_memory(operation):
    x = Node("INPUT", FP32, (1, VOCABULARY))
    result = operation(Tensor.of(x)).node
    ports = [(Port(0, i, node.dtype.numpy, node.shape),) for i, node in enumerate((x, result))]

    code = compiled(GraphModule(*ports, Graph((x,), (result,)), (), {}))

    assert len(code.dispatches) <= 1.5 * math.log2(VOCABULARY)
    assert sum(code.scratch_sizes) <= 10 * x.byte_size
