"""The verifier names the pass that broke the IR, and the node."""

from dataclasses import replace

import numpy as np
import pytest

from tests.compiler import shorthand as s
from tests.compiler.assembly import assemble
from tests.compiler.programs import compile_module, compile_vgf, read_module
from tests.support.tosa import Graph
from vgfserve.compiler import passes
from vgfserve.compiler.element_types import INT8
from vgfserve.compiler.errors import VerificationError
from vgfserve.compiler.ir import Node


def model():
    graph = Graph()
    y = s.convolution(graph, graph.input((1, 4, 5, 2), "f32"), s.integers((3, 2, 2, 2), np.float32))
    y = s.transpose(graph, graph.op("abs", [y], y.type), 0, 3, 2, 1)
    return assemble(graph, s.reduction(graph, "reduce_sum", y, 2))


def insert(monkeypatch, new, after):
    position = [each.__name__ for each in passes.PASSES].index(after) + 1
    monkeypatch.setattr(passes, "PASSES", (*passes.PASSES[:position], new, *passes.PASSES[position:]))


EARLY, LATE = "normalise_operands", "add_request_axis"
FAULTS = {
    "operator": (EARLY, "ABS", {"operator": "ABSOLUTE"}, "no such operator"),
    "type": (EARLY, "ABS", {"dtype": INT8}, "does not list these element types"),
    "operands": (EARLY, "ABS", {"operator": "ADD"}, "does not list these element types"),
    "shape": (EARLY, "ABS", {"shape": (1, 3, 3, 4)}, r"give the shape \[1, 3, 4, 3\]"),
    "contents": (EARLY, "CONSTANT", {"contents": None}, "have contents"),
    "stray input": (EARLY, "ABS", {"operator": "INPUT", "inputs": ()}, "not among the graph's inputs"),
    "strides": (EARLY, "ABS", {"strides": (36, 12, 3, 1)}, "only inputs and outputs"),
    "no attribute": (EARLY, "TRANSPOSE", {"attributes": {}}, r"attributes are \[\], not \['perms'\]"),
    "kind": (EARLY, "TRANSPOSE", {"attributes": {"perms": [0, 3, 2, 1]}}, "not a tuple of integers"),
    "rule": (EARLY, "REDUCE_SUM", {"attributes": {"axis": 4}}, "no axis 4"),
    "unbatched axis": (LATE, "REDUCE_SUM", {"attributes": {"axis": 2}}, r"give the shape \[1, 1, 4, 3\]"),
    "requests": (LATE, "ABS", {"shape": (1, 1, 3, 4, 3)}, "request axis should have the size 2"),
    "composite": (LATE, "ABS", {"operator": "IDENTITY"}, "no pass has lowered it"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_broken_pass_is_caught(monkeypatch, fault):
    after, victim, changes, reason = FAULTS[fault]

    def careless(graph, _):
        return graph.rewrite(lambda node: replace(node, **changes) if node.operator == victim else None)

    insert(monkeypatch, careless, after)
    name = changes.get("operator", victim)

    with pytest.raises(
        VerificationError, match=rf"^after careless: {name} \w+\[.*\] .*of \(.*\): .*{reason}"
    ):
        compile_vgf(model(), batch=2)


def test_a_pass_that_changes_the_interface_is_caught(monkeypatch):
    def skip_the_sum(graph, _):
        return graph.rewrite(lambda node: node.inputs[0] if node.operator == "REDUCE_SUM" else None)

    insert(monkeypatch, skip_the_sum, EARLY)

    with pytest.raises(
        VerificationError, match=r"after skip_the_sum: .*\[1, 3, 4, 3\].*were.*\[1, 3, 1, 3\]"
    ):
        compile_vgf(model())


def test_a_missing_pass_is_caught(monkeypatch):
    monkeypatch.setattr(passes, "PASSES", [x for x in passes.PASSES if x.__name__ != "lay_out_contractions"])

    with pytest.raises(VerificationError, match=r"CONTRACT fp32\[.*\] from CONV2D .*not laid out"):
        compile_vgf(model())


def test_a_broken_importer_is_caught():
    module = read_module(model())
    (y,) = module.graph.outputs
    labelled = Node("ABS", y.dtype, y.shape, (y,), {"label": 1})

    with pytest.raises(VerificationError, match=r"after the importer: ABS .*attributes are \['label'\]"):
        compile_module(replace(module, graph=replace(module.graph, outputs=(labelled,))))
