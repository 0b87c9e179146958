"""Each operator and type against the reference model, through Arm's converter."""

import re
from pathlib import Path

import numpy as np
import pytest

from tests.compiler import recipes as r
from tests.compiler.signatures import BUILDERS, FLOATS, operator_case
from tests.compiler.tracing import Tracer
from tests.support.tosa import DTYPES, Graph, convert, reference
from vgfserve.compiler.kernels.meanings import COMPUTES, REDUCERS
from vgfserve.compiler.operators import OPERATORS, Family
from vgfserve.compiler.tosa.reader import INSTRUCTION_SETS, TOSA


def test_no_operator_is_left_out():
    assert sorted(BUILDERS) == sorted(operator.name.lower() for operator in INSTRUCTION_SETS[TOSA].values())
    assert len(BUILDERS) == 66


def test_the_table_and_the_kernel_files_name_the_same_operators():
    def names(*families):
        return {name for name, operator in OPERATORS.items() if operator.family in families}

    assert COMPUTES.keys() == names(Family.ELEMENTWISE, Family.VIEW, Family.WINDOW)
    assert REDUCERS.keys() == names(Family.REDUCTION)
    assert sorted(row.tosa for row in OPERATORS.values() if row.tosa is not None) == list(
        range(len(BUILDERS))
    )


def test_the_manual_lists_every_operator():
    page = (Path(__file__).parents[2] / "docs/operators.md").read_text()
    listed = re.findall(
        r"`([A-Z][A-Z0-9_]+)`", " ".join(re.findall(r"^\| (`[^|]+`) \| ", page, re.MULTILINE))
    )

    assert set(listed) == {row.name for rows in INSTRUCTION_SETS.values() for row in rows.values()}


@pytest.mark.parametrize("name", sorted(BUILDERS))
def test_operator_with_all_its_types(device, name):
    case = operator_case(name)
    assert all(np.isfinite(output.error).all() for output in case.outputs.values())

    device.check(case, batched=True)


def test_rank_zero_is_made_and_used(device):
    t = Tracer(0)
    position = r.reduce(t, t.input((9,), "f32"), "argmax")
    reshaped = t.op("reshape", [t.input((1, 1), "i32"), []], ())
    total = r.binary(t, position, "add", reshaped)

    device.check(t.case(r.rescale(t, total, "i8"), r.reshape(t, total, 3), position), batched=True)


def test_zero_points_and_scales_may_be_inputs(device):
    t = Tracer(0)

    def point():
        return t.input((1,), "i8")

    x, rows = t.input((1, 4, 5, 3), "i8"), t.input((2, 3, 5), "i8")
    window = {"pad": [1] * 4, "stride": [1, 1], "acc_type": "i32"}
    weights, bias = t.constant(t.draw((3, 3, 3, 3), "i8"), "i8"), t.input((3,), "i32")
    total = t.op("conv2d", [x, weights, bias, point(), point()], None, "i32", dilation=[1, 1], **window)
    multipliers = t.input((3,), "i32", lambda shape: t.random.integers(1 << 30, 1 << 31, shape))
    shifts = t.input((3,), "i8", lambda shape: t.random.integers(42, 46, shape))
    flags = {"scale32": True, "per_channel": True, "input_unsigned": False, "output_unsigned": False}
    operands = [total, multipliers, shifts, r.zero_point(t, "i32"), point()]
    outputs = [
        t.op("rescale", operands, None, "i8", rounding_mode="DOUBLE_ROUND", **flags),
        t.op("mul", [total, total, t.input((1,), "i8", lambda shape: t.random.integers(14, 40, shape))]),
        t.op("matmul", [rows, t.input((2, 5, 4), "i8"), point(), point()], (2, 3, 4), "i32"),
        t.op("avg_pool2d", [x, point(), point()], kernel=[3, 3], **window),
        t.op("negate", [x, point(), point()]),
        t.op("table", [x, t.input((256,), "i8")]),
    ]

    device.check(t.case(*outputs), batched=True)


@pytest.mark.parametrize("mode", ["PROPAGATE", "IGNORE"])
@pytest.mark.parametrize("element", FLOATS[::2])
def test_nan_modes(device, element, mode):
    specials = np.array([np.nan, -np.inf, np.inf, -1, 2]).astype(DTYPES[element])
    triples = np.stack(np.meshgrid(specials, specials, specials), -1).reshape(1, 125, 3, 1)
    graph = Graph()
    x = graph.input(triples.shape, element)
    mirrored, row = graph.op("reverse", [x], x.type, axis=2), ((1, 125, 1, 1), element)
    outputs = [
        graph.op("maximum", [x, mirrored], x.type, nan_mode=mode),
        graph.op("minimum", [x, mirrored], x.type, nan_mode=mode),
        graph.op("clamp", [x], x.type, min_val=specials[3], max_val=specials[4], nan_mode=mode),
        graph.op("reduce_max", [x], row, axis=2, nan_mode=mode),
        graph.op("reduce_min", [x], row, axis=2, nan_mode=mode),
        graph.op("argmax", [x], ((1, 125, 1), "i32"), axis=2, nan_mode=mode),
        graph.op("max_pool2d", [x], x.type, kernel=[1, 3], stride=[1, 1], pad=[0, 0, 1, 1], nan_mode=mode),
        *(graph.op(name, [x, mirrored], (x.shape, "i1")) for name in ("equal", "greater", "greater_equal")),
        *(graph.op(name, [x, mirrored], x.type) for name in ("add", "sub")),
    ]
    text = graph.mlir(*outputs)

    for got, expected in zip(device.run(convert(text), triples), reference(text, [triples]), strict=True):
        np.testing.assert_array_equal(got, expected, strict=True)
