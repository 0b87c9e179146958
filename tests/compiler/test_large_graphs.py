"""The work of compiling grows with what is new in a graph, not with the square of its size."""

import numpy as np
import pytest

from tests.compiler import stateful as s
from vgfserve.compiler import Target, build, compile_graph, fusion
from vgfserve.compiler.element_types import FP32, INT32
from vgfserve.compiler.ir import constant
from vgfserve.compiler.kernels import reuse


def count_calls(monkeypatch, owner, name):
    calls, original = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *arguments: calls.append(name) or original(*arguments))
    return calls


def compiled(module):
    return compile_graph(module, [port.shape for port in module.inputs], Target())


def test_equal_layers_are_emitted_once(monkeypatch):
    emitted = count_calls(monkeypatch, reuse, "emit_group")
    x = y = s.given(8, 8)
    caches = [s.state(index, 8, 8) for index in range(20)]
    for number, cache in enumerate(caches):
        y = build.add(build.add(y, cache), constant(np.eye(8) + number, INT32))
        y = build.subtract(y, build.reduce_sum(y, number % 2))

    program = compiled(s.module_of([x], [y], {cache: cache for cache in caches}))

    assert len(emitted) == len(program.kernels) <= 6
    assert len(program.constants) == 20
    bound = [x.index for dispatch in program.dispatches for x in dispatch.bindings if x.space == "state"]
    assert bound == list(range(20))


@pytest.mark.parametrize("values", [(1, 2), (0.0, -0.0)])
def test_kernels_that_differ_only_in_a_literal_stay_apart(values):
    x = s.given(8, dtype=FP32)
    outputs = [build.add(x, constant([value], FP32)) for value in values]

    assert len(compiled(s.module_of([x], outputs, {})).kernels) == 2


def test_a_group_with_far_too_many_bindings_is_cut_in_few_rounds(monkeypatch):
    rounds = count_calls(monkeypatch, fusion, "_Planner")
    parts = [s.given(2) for _ in range(81)]

    program = compiled(s.module_of(parts, [build.concat(parts, 0)], {}))

    assert max(len(dispatch.bindings) for dispatch in program.dispatches) == Target().max_bindings
    assert len(rounds) <= 3
