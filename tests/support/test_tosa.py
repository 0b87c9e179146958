import numpy as np
import pytest

from tests.support.tosa import DTYPES, Graph, TosaError, convert, reference
from vgfserve.vgf import read_vgf


@pytest.mark.parametrize("element", sorted(DTYPES.keys() - {"i4"}))  # int4 is for weights only
def test_every_type_passes_through_both_tools(element):
    values = np.array([[-8, 0, 7], [3, -1, 1]]).astype(DTYPES[element])
    graph = Graph()
    x = graph.input((2, 3), element)
    constant = graph.constant(values[::-1], element)
    text = graph.mlir(graph.op("identity", [x], x.type), graph.op("identity", [constant], x.type))

    same, flipped = reference(text, [values])

    np.testing.assert_array_equal(same, values, strict=True)
    np.testing.assert_array_equal(flipped, values[::-1], strict=True)
    file = read_vgf(convert(text))
    assert file.resources[file.inputs[0].resource].format.dtype == values.dtype


def test_every_kind_of_attribute():
    graph = Graph()
    x = graph.input((1, 2, 2, 1), "i8")
    zero = graph.constant([0], "i8")
    operands = [
        x,
        graph.constant([[[[3]]]], "i4"),
        graph.constant([4], "i32"),
        zero,
        graph.constant([0], "i4"),
    ]
    y = graph.op(
        "conv2d", operands, (x.shape, "i32"), pad=[0] * 4, stride=[1, 1], dilation=[1, 1], acc_type="i32"
    )
    operands = [
        y,
        graph.constant([1 << 30], "i32"),
        graph.constant([30], "i8"),
        graph.constant([0], "i32"),
        zero,
    ]
    flags = {"scale32": True, "per_channel": False, "input_unsigned": False, "output_unsigned": False}
    y = graph.op("rescale", operands, x.type, rounding_mode="SINGLE_ROUND", **flags)
    y = graph.op("clamp", [y], x.type, min_val=np.int8(-1), max_val=np.int8(12), nan_mode="PROPAGATE")
    y = graph.op(
        "resize",
        [y, graph.shape([1] * 4), graph.shape([0, 0]), graph.shape([0, 0])],
        x.type,
        mode="NEAREST_NEIGHBOR",
    )
    y = graph.op("reshape", [y, graph.shape([2, 2])], ((2, 2), "i8"))
    y = graph.op("transpose", [y], y.type, perms=[1, 0])
    y = graph.op("cast", [graph.op("reverse", [y], y.type, axis=0)], ((2, 2), "f16"))
    text = graph.mlir(
        graph.op(
            "clamp", [y], y.type, min_val=np.float16(-0.5), max_val=np.float16(np.inf), nan_mode="IGNORE"
        )
    )

    (result,) = reference(text, [np.int8([-5, 1, 2, 3]).reshape(x.shape)])

    assert result.tolist() == [[7, 12], [-0.5, 10]]
    assert read_vgf(convert(text)).outputs[0].name == "output_0"


def test_an_unpredictable_result_is_no_answer():
    graph = Graph()
    x = graph.input((1,), "i32")
    with pytest.raises(TosaError, match=r"(?i)unpredictable"):
        reference(graph.mlir(graph.op("add", [x, x], x.type)), [np.int32([2**30])])
