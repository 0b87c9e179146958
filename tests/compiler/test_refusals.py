"""A graph that breaks TOSA's ERROR_IF rules is refused at load, by operator and reason."""

import random
from dataclasses import replace

import numpy as np
import pytest

from tests.compiler.assembly import assemble
from tests.compiler.programs import read_module
from tests.compiler.signatures import BUILDERS, operator_case
from tests.support.tosa import Graph, Type, tensor
from vgfserve.compiler import InvalidGraphError
from vgfserve.runtime import InvalidWorkloadError, UnsupportedError


def f32(*shape):
    return tensor(shape, "f32")


def i8(*shape):
    return tensor(shape, "i8")


def i32(*shape):
    return tensor(shape, "i32")


IMAGE, ROWS, ZERO = f32(1, 4, 4, 2), f32(2, 3), np.float32([0])
WINDOW = {"pad": [0] * 4, "stride": [1, 1], "acc_type": "f32"}
FLAGS = dict.fromkeys(["per_channel", "input_unsigned", "output_unsigned"], False)
CONVOLVED = {"x": IMAGE, "weights": f32(3, 2, 2, 2), "bias": f32(3), "point": ZERO, "weight_point": ZERO}

# A valid use of each operator: operands by name, the result, and attributes.
# An operand is an input of that type, a constant array, or a list of sizes.
VALID = {
    "add": ({"x": ROWS, "y": ROWS}, ROWS, {}),
    "argmax": ({"x": ROWS}, i32(2), {"axis": 1}),
    "avg_pool2d": ({"x": IMAGE, "point": ZERO, "out": ZERO}, f32(1, 3, 3, 2), WINDOW | {"kernel": [2, 2]}),
    "clamp": ({"x": ROWS}, ROWS, {"min_val": np.float32(0), "max_val": np.float32(1)}),
    "concat": ({"x": ROWS, "y": ROWS}, f32(4, 3), {"axis": 0}),
    "conv2d": (CONVOLVED, f32(1, 3, 3, 3), WINDOW | {"dilation": [1, 1]}),
    "exp": ({"x": ROWS}, ROWS, {}),
    "fft2d": ({"x": f32(1, 2, 4), "y": f32(1, 2, 4)}, [f32(1, 2, 4)] * 2, {"inverse": False}),
    "gather": ({"x": f32(1, 2, 3), "indices": i32(1, 5)}, f32(1, 5, 3), {}),
    "matmul": ({"x": f32(1, 2, 3), "y": f32(1, 3, 4), "point": ZERO, "other": ZERO}, f32(1, 2, 4), {}),
    "mul": ({"x": ROWS, "y": ROWS, "shift": np.int8([0])}, ROWS, {}),
    "negate": ({"x": ROWS, "point": ZERO, "out": ZERO}, ROWS, {}),
    "pad": ({"x": ROWS, "padding": [0, 0, 1, 1], "fill": ZERO}, f32(2, 5), {}),
    "reduce_sum": ({"x": ROWS}, f32(2, 1), {"axis": 1}),
    "rescale": (
        {"x": i32(2, 3), "multiplier": i32(1), "shift": np.int8([30]), "point": np.int32([0]), "out": i8(1)},
        i8(2, 3),
        FLAGS | {"scale32": True, "rounding_mode": "SINGLE_ROUND"},
    ),
    "reshape": ({"x": ROWS, "shape": [6]}, f32(6), {}),
    "resize": (
        {"x": IMAGE, "scale": [1] * 4, "offset": [0, 0], "border": [0, 0]},
        IMAGE,
        {"mode": "BILINEAR"},
    ),
    "reverse": ({"x": ROWS}, ROWS, {"axis": 0}),
    "scatter": ({"x": f32(1, 4, 3), "indices": i32(1, 2), "updates": f32(1, 2, 3)}, f32(1, 4, 3), {}),
    "slice": ({"x": ROWS, "start": [0, 1], "size": [2, 2]}, f32(2, 2), {}),
    "table": ({"x": i8(2), "table": i8(256)}, i8(2), {}),
    "tile": ({"x": ROWS, "multiples": [2, 1]}, f32(4, 3), {}),
    "transpose": ({"x": ROWS}, f32(3, 2), {"perms": [1, 0]}),
    "transpose_conv2d": (CONVOLVED, f32(1, 5, 5, 3), WINDOW | {"out_pad": [0] * 4}),
}

BROKEN = [
    ("add", {"y": f32(2, 2)}, "do not broadcast"),
    ("add", {"y": f32(3)}, "rank 1, not 2"),
    ("add", {"y": i32(2, 3)}, "these types"),
    ("add", {"result": f32(3, 2)}, r"is \[2, 3\], but is declared as \[3, 2\]"),
    ("argmax", {"axis": 2}, "no axis 2"),
    ("avg_pool2d", {"pad": [2, 0, 0, 0]}, "less than 'kernel'"),
    ("avg_pool2d", {"kernel": [0, 2]}, "'kernel'.*below 1"),
    ("avg_pool2d", {"point": np.float32([1])}, "zero point"),
    ("avg_pool2d", {"acc_type": "i32"}, "accumulat"),
    ("clamp", {"min_val": np.float32(2)}, "'min_val'"),
    ("clamp", {"max_val": np.float32("nan")}, "NaN"),
    ("clamp", {"nan_mode": 3}, "3 is not a value of 'nan_mode'"),
    ("concat", {"y": f32(2, 4)}, "differ off the axis"),
    ("concat", {"axis": -1}, "no axis -1"),
    ("conv2d", {"pad": [-1, 1, 0, 0]}, "'pad'.*below 0"),
    ("conv2d", {"stride": [0, 1]}, "'stride'.*below 1"),
    ("conv2d", {"stride": [3, 1]}, "does not divide"),
    ("conv2d", {"stride": [1]}, "1 values, not 2"),
    ("conv2d", {"dilation": [1, 0]}, "'dilation'.*below 1"),
    ("conv2d", {"weights": f32(3, 6, 2, 2)}, "does not fit"),
    ("conv2d", {"weights": f32(3, 2, 2, 1)}, "differ in channels"),
    ("conv2d", {"bias": f32(2)}, "1 or 3 values"),
    ("conv2d", {"weight_point": np.float32([1])}, "zero point"),
    ("conv2d", {"acc_type": "i48"}, "accumulat"),
    ("exp", {"x": i32(2, 3), "result": i32(2, 3)}, "these types"),
    ("fft2d", {"x": f32(1, 2, 3), "y": f32(1, 2, 3)}, "powers of two"),
    ("fft2d", {"y": f32(1, 2, 2)}, "differ in shape"),
    ("gather", {"indices": i32(2, 5)}, "differ in batch"),
    ("matmul", {"y": f32(1, 2, 4)}, "do not match"),
    ("mul", {"shift": np.int8([1])}, "'shift'"),
    ("negate", {"out": np.float32([1])}, "zero point"),
    ("pad", {"padding": [0, 0, -1, 3]}, "'padding'.*below 0"),
    ("pad", {"fill": np.float32([0, 0])}, "single value"),
    ("reduce_sum", {"result": f32(2, 3)}, "declared as"),
    ("rescale", {"point": np.int32([1])}, "zero point"),
    ("rescale", {"per_channel": True}, "3 multipliers"),
    ("rescale", {"scale32": False}, "'scale32'"),
    (
        "rescale",
        {"scale32": False, "multiplier": np.int16([1]), "rounding_mode": "DOUBLE_ROUND"},
        "DOUBLE_ROUND",
    ),
    ("rescale", {"x": tensor((2, 3), "i48"), "point": np.int64([0])}, "int48 needs"),
    ("rescale", {"output_unsigned": True}, "unsigned needs 8 or 16 bits"),
    ("rescale", {"input_unsigned": True, "output_unsigned": True}, "both be unsigned"),
    ("rescale", {"shift": np.int8([63])}, "from 2 to 62"),
    ("rescale", {"per_channel": True, "multiplier": i32(3), "shift": np.int8([30, -1, 30])}, "from 2 to 62"),
    ("reshape", {"shape": [5], "result": f32(5)}, "6 elements"),
    ("resize", {"scale": [4096, 4096, 1, 1]}, "'scale'"),
    ("resize", {"offset": [-2, 0]}, "'offset'"),
    ("resize", {"border": [0, 1]}, "'border'"),
    ("resize", {"x": f32(1, 16384, 1, 1)}, "below 16384"),
    ("reverse", {"axis": 2}, "no axis 2"),
    ("scatter", {"updates": f32(1, 3, 3)}, "do not match"),
    ("slice", {"start": [0, 2]}, "leaves the tensor"),
    ("slice", {"start": [0, -1]}, "'start'.*below 0"),
    ("slice", {"size": [2, 0]}, "leaves the tensor"),
    ("table", {"table": i8(255)}, "256 values"),
    ("tile", {"multiples": [3, 1]}, "declared as"),
    ("transpose", {"perms": [1, 1]}, "not a permutation"),
    ("transpose_conv2d", {"out_pad": [-2, 2, 0, 0]}, "'out_pad'"),
]


def one_operator(name, changes, **options):
    operands, result, attributes = VALID[name]
    graph, values = Graph(), []
    for operand in (changes.get(key, operand) for key, operand in operands.items()):
        if isinstance(operand, list | np.ndarray):
            values.append((graph.shape if isinstance(operand, list) else graph.constant)(operand))
        else:
            values.append(graph.input(operand.shape, operand.element))
    attributes = attributes | {
        key: value for key, value in changes.items() if key not in (*operands, "result")
    }
    output = graph.op(name, values, changes.get("result", result), **attributes)
    return assemble(graph, output[0] if isinstance(output, list) else output, **options)


@pytest.mark.parametrize("name", VALID)
def test_the_graphs_are_valid_until_they_are_broken(device, name):
    with device.compiled(one_operator(name, {})) as compiled:
        assert list(compiled.output_shapes()) == ["output_0"]


@pytest.mark.parametrize(
    ("name", "changes", "reason"), BROKEN, ids=[f"{x[0]}-{'-'.join(x[1])}" for x in BROKEN]
)
def test_error_if(device, name, changes, reason):
    with pytest.raises(InvalidWorkloadError, match=f"{name.upper()}.*{reason}"):
        device.plan(one_operator(name, changes))


def of_any_size(name, changes):
    """The same graph with a dynamic first operand, and so a dynamic result."""
    operands, result, _ = VALID[name]
    kinds = {"x": operands["x"], "result": result} | {
        key: changes[key] for key in changes.keys() & {"x", "result"}
    }

    def erased(kind):
        return (
            tensor([-1] * len(kind.shape), kind.element)
            if isinstance(kind, Type)
            else list(map(erased, kind))
        )

    return one_operator(name, changes | {key: erased(kind) for key, kind in kinds.items()})


# The faults that depend on the first operand's sizes: each operator, and what was changed.
NEED_SIZES = {
    "add": [{"y": f32(2, 2)}, {"result": f32(3, 2)}],
    "concat": [{"y": f32(2, 4)}],
    "conv2d": [{"stride": [3, 1]}, {"weights": f32(3, 6, 2, 2)}, {"weights": f32(3, 2, 2, 1)}],
    "fft2d": [{"y": f32(1, 2, 2)}],
    "gather": [{"indices": i32(2, 5)}],
    "matmul": [{"y": f32(1, 2, 4)}],
    "reduce_sum": [{"result": f32(2, 3)}],
    "rescale": [{"per_channel": True}],
    "reshape": [{"shape": [5], "result": f32(5)}],
    "resize": [{"x": f32(1, 16384, 1, 1)}],
    "slice": [{"start": [0, 2]}],
    "tile": [{"multiples": [3, 1]}],
}


@pytest.mark.parametrize(
    ("name", "changes", "reason"), BROKEN, ids=[f"{x[0]}-{'-'.join(x[1])}" for x in BROKEN]
)
def test_reading_a_dynamic_graph_finds_every_fault_that_needs_no_sizes(name, changes, reason):
    vgf = of_any_size(name, changes)

    if changes in NEED_SIZES.get(name, []):
        assert -1 in read_module(vgf).inputs[0].shape
    else:
        with pytest.raises(InvalidGraphError, match=f"{name.upper()}.*{reason}"):
            read_module(vgf)


def test_the_sizes_that_are_known_can_be_checked_without_the_others():
    module = read_module(of_any_size("conv2d", {}))
    others = [port.shape for port in module.inputs[1:]]

    module.check([(-1, -1, -1, 2), *others])
    with pytest.raises(InvalidGraphError, match=r"CONV2D\(fp32\[-1, -1, -1, 3\].*differ in channels"):
        module.check([(-1, -1, -1, 3), *others])


@pytest.mark.parametrize("name", sorted(BUILDERS))
def test_unknown_sizes_never_make_a_valid_graph_invalid(name):
    module, chance = read_module(operator_case(name).vgf), random.Random(0)
    declared = [node.shape for node in module.graph.outputs]
    graph = module.graph.rewrite(lambda x: None if x.is_constant else replace(x, shape=(-1,) * len(x.shape)))
    dynamic = replace(module, graph=graph)

    for unknown in 1, 0.5, 0.2:
        dynamic.check(
            [[-1 if chance.random() < unknown else n for n in port.shape] for port in module.inputs]
        )

    assert list(dynamic.output_shapes([port.shape for port in module.inputs])) == declared


def test_a_parameter_has_rank_one(device):
    with pytest.raises(InvalidWorkloadError, match=r"MUL takes its .* parameters at rank 1"):
        device.plan(one_operator("mul", {"shift": np.int8([[0]])}))


def test_an_unknown_instruction_set(device):
    with pytest.raises(UnsupportedError, match=r"'TOSA\.002000\.1'; only TOSA\.001000\.1"):
        device.plan(one_operator("exp", {}, instruction_set="TOSA.002000.1"))


def test_a_shape_that_is_not_a_constant(device):
    with pytest.raises(UnsupportedError, match=r"RESHAPE.*'shape' must be a constant"):
        device.plan(one_operator("reshape", {"shape": i32(1)}))


def test_a_rank_above_six(device):
    with pytest.raises(UnsupportedError, match="rank 7; the limit is 6"):
        device.plan(one_operator("exp", dict.fromkeys(["x", "result"], f32(*[1] * 7))))


def test_more_elements_than_an_index_can_count(device):
    graph = Graph()
    huge = graph.op("tile", [graph.input((2,), "i8"), graph.shape([2**30])], ((-1,), "i8"))

    with pytest.raises(UnsupportedError, match=r"TILE int8\[2147483648\].*the limit is 2147483647"):
        device.plan(assemble(graph, graph.op("reduce_max", [huge], i8(1), axis=0)))
