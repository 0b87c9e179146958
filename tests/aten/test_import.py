"""What the importer makes of whole programs, before anything is compiled."""

import tracemalloc

import numpy as np
import pytest

from tests.support.programs import load_case
from tests.support.pte import Method, program
from vgfserve import pte
from vgfserve.compiler import Budget, BudgetExceededError, InvalidGraphError, UnsupportedGraphError, aten
from vgfserve.compiler.aten.program import MAX_METHODS
from vgfserve.compiler.aten.types import TensorType


def exported(name, family="programs"):
    return aten.import_program(pte.read_pte(memoryview(load_case(family, name).program)))


def written(*methods, **options):
    return aten.import_program(pte.read_pte(memoryview(program(b"no VGF", *methods, **options))))


def doubling(name="forward", shape=(4,)):
    method = Method(name)
    x, y = method.planned(shape, 0), method.planned(shape, 16)
    method.inputs, method.outputs = [x], [y]
    method.kernel("aten::add.out", x, x, method.number(1), y, y)
    return method


def test_signatures_are_in_pytorchs_order_whatever_the_memory_order():
    forward = exported("channels_last_convolution").methods["forward"]
    assert forward.arguments == (TensorType(np.dtype(np.float32), (1, 3, 4, 5)),)
    assert forward.results == (TensorType(np.dtype(np.float32), (1, 2, 4, 5)),)


def test_delegates_and_operators_become_one_graph():
    decoder = exported("decoder")
    [step] = decoder.methods["forward"].lower().steps
    assert {"MATMUL", "GATHER", "SCATTER"} <= {node.operator for node in step.module.graph.nodes()}
    assert [(each.dtype, each.shape, each.initial) for each in decoder.state] == [
        (np.float32, (1, 8, 8), None)
    ]
    assert decoder.metadata == {"get_max_seq_len": (8,), "get_eos_ids": (2, 9), "get_name": ("toy",)}
    assert list(decoder.methods) == ["forward"]


def test_only_a_shader_cuts_the_graph():
    steps = exported("shader_between_operators").methods["forward"].lower().steps
    assert [type(step) for step in steps] == [aten.GraphStep, aten.DelegateStep, aten.GraphStep]


def test_methods_share_named_state():
    shared = exported("prefill_and_decode")
    assert ([each.name for each in shared.state], shared.warnings) == (["cache"], ())


def test_state_that_methods_cannot_share_gets_a_warning():
    unshared = exported("unshared_state")
    [warning] = unshared.warnings
    assert len(unshared.state) == 2
    assert "'decode', 'prefill'" in warning
    assert "emit_mutable_buffer_names" in warning


def test_an_ignored_operand_gets_a_warning_only_where_it_is_assumed():
    for name in "dropped_inputs", "operand_ignored_for_its_shape", "ignored_operand_kept_out":
        assert exported(name).warnings == ()
    for name in "overwritten_state", "overwritten_argument", "reordered_cache":
        [warning] = exported(name).warnings
        assert "The one that the method overwrites is assumed" in warning


def test_float64_gets_a_warning_only_where_it_is_computed_in_fp32():
    for name in "moved", "conversions", "kept_as_state":
        assert exported(name, "doubles").warnings == ()
    assert exported("chosen_parameters", "quantisation").warnings == ()
    [warning] = exported("narrowed", "doubles").warnings
    assert warning.startswith("method 'forward' has float64, but these operators compute in fp32")
    assert warning.rpartition(": ")[2].split(", ") == [
        "aten::gt.Scalar_out",
        "aten::index_put.out",
        "aten::mean.out",
        "dim_order_ops::_to_dim_order_copy.out",
    ]


def test_state_starts_from_the_files_values():
    initial = [each.initial.tolist() for each in exported("swapped_state").state]
    assert initial == [[[1, 2]], [[2**40, -5]]]


def test_write_backs_all_see_the_old_state():
    method = Method()
    a, b, flag = method.planned([2], 0), method.planned([2], 16), method.boolean(False)
    method.outputs = [a]
    method.kernel("aten::copy_.", a, b, flag, a)
    method.kernel("aten::copy_.", b, a, flag, b)
    graph = written(method).methods["forward"].lower().steps[0].module.graph
    assert (graph.outputs, graph.updates) == (graph.state[:1], graph.state[::-1])


def test_all_reasons_for_a_refusal_come_in_one_list():
    with pytest.raises(aten.UnsupportedProgramError, match="method 'forward' cannot run") as refusal:
        exported("several_refusals").methods["forward"].lower()
    for word in (
        "aten::linalg_matrix_exp.out",
        "aten::rand.out",
        "aten::tanh.out: it does not run on complex numbers",
    ):
        assert any(word in reason for reason in refusal.value.reasons), word


@pytest.mark.parametrize(
    ("name", "causes"),
    [
        ("control_flow", ["control flow"]),
        ("mapped", ["control flow"]),
        ("scanned", ["control flow"]),
        ("mapped_and_data_dependent", ["control flow", "shapes that depend on data", "aten::nonzero.out"]),
    ],
)
def test_control_flow_is_not_blamed_for_what_comes_with_it(name, causes):
    with pytest.raises(aten.UnsupportedProgramError) as refusal:
        exported(name).methods["forward"].lower()
    assert len(refusal.value.reasons) == len(causes), refusal.value.reasons
    assert all(cause in reason for cause, reason in zip(causes, refusal.value.reasons, strict=True))


@pytest.mark.parametrize(
    ("shape", "fields", "reason"),
    [
        ([2], {"scalarType": 9}, "argument 1: tensors of type complex64"),
        ([0, 2], {}, "argument 1 has no elements"),
        ([1] * 33, {}, "33 dimensions; the limit is 32"),
        ([2**16, 2**16], {}, "the limit is 2147483647 elements"),
    ],
)
def test_an_argument_that_cannot_run_is_named(shape, fields, reason):
    method = doubling()
    method.inputs.append(method.tensor(shape, **fields))
    with pytest.raises(aten.UnsupportedProgramError, match=reason):
        written(method).methods["forward"].lower()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda m: m.kernel("aten::add.out", 0, 1), "aten::add.out: it needs 3 arguments"),
        (lambda m: m.kernel("aten::add.out", 0, 0, 0, 1, 1), "its argument 'alpha' cannot be"),
        (lambda m: m.kernel("aten::add.out", 0, 0, 2, *[m.planned([5], 32)] * 2), r"declared as fp32\[5\]"),
        (lambda m: m.outputs.append(m.planned([5], 16)), r"fp32\[4\] cannot take the shape \[5\]"),
        (lambda m: m.outputs.append(m.tensor([4])), "value 3 is read before anything writes it"),
        (lambda m: m.outputs.append(m.tensor([4], dataIndex=1)), r"uint8\[4\], is cut short"),
        (lambda m: m.outputs.append(m.tensor([1, 3], [0, 0], dataIndex=1)), r"memory order \[0, 0\]"),
        (lambda m: m.delegate(0, 1), "a delegate cannot be read: not a VGF"),
    ],
)
def test_damage_is_named_with_its_method(change, message):
    method = doubling()
    change(method)
    with pytest.raises(InvalidGraphError, match=f"method 'forward' .* is damaged: .*{message}"):
        written(method, constants=[b"abc"]).methods["forward"].lower()


def test_limits_refuse_before_the_cost_is_paid():
    with pytest.raises(UnsupportedGraphError, match=f"the limit is {MAX_METHODS}"):
        written(*(doubling(f"method_{i}") for i in range(MAX_METHODS + 1)))
    with pytest.raises(BudgetExceededError, match="limit on device memory"):
        written(doubling(shape=[2**30])).methods["forward"].lower(Budget(max_bytes=1 << 20))
    # The limit covers the whole method, whose delegates are each below it.
    forward = exported("decoder").methods["forward"]
    operators = sum(bool(node.inputs) for node in forward.lower().steps[0].module.graph.nodes())
    with pytest.raises(BudgetExceededError, match="limit on operators"):
        forward.lower(Budget(max_operators=operators * 2 // 3))


def test_an_inverse_transform_is_refused_for_its_length_before_its_tables_are_made():
    method = Method()
    pairs, spectrum = method.planned([3, 2], 0), method.tensor([3], scalarType=9)
    result = method.planned([2**24], 64)
    method.inputs, method.outputs = [pairs], [result]
    method.kernel("aten::view_as_complex_copy.out", pairs, spectrum, spectrum)
    options = method.list_of("Integers", method.number(0)), method.number(0), method.number(2**24)
    method.kernel("aten::_fft_c2r.out", spectrum, *options, result, result)
    forward = written(method).methods["forward"]
    tracemalloc.start()
    try:
        with pytest.raises(aten.UnsupportedProgramError, match=f"a transform of length {2**24} is too long"):
            forward.lower()
        assert tracemalloc.get_traced_memory()[1] < 2**24
    finally:
        tracemalloc.stop()
