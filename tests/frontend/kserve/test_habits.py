"""What Triton's users expect of a request, on both transports."""

import json
import math

import numpy as np
import pytest
from tritonclient.utils import InferenceServerException

from tests.support.stand_in_models import absolute, sum_and_difference, tiling
from tests.support.stand_in_programs import mirror
from vgfserve.frontend.kserve.tensors import ranked_rows

X = np.int32([[-3, 1, -4, 2], [5, -9, 2, 6], [0, 3, -5, 8]])


@pytest.fixture(scope="module", autouse=True)
def models(server):
    with server.client() as client:
        client.upload(absolute((1, 4)), "one-row")
        client.upload(absolute((3, 4)), "three-rows")
        client.upload(absolute((1, -1)), "one-dynamic-row")
        client.upload(tiling((1, 4), (2, 1)), "two-from-one")
        client.upload(sum_and_difference((1, 4), (1, 1)), "both-stack")
        client.upload(sum_and_difference((1, 4), (4,)), "one-stacks")
        client.upload(mirror(("int32", [1, 4]), ("int32", [1])), "program")


@pytest.mark.parametrize("model", ["one-row", "one-dynamic-row"])
@pytest.mark.parametrize("x", [X, X[:1], X[:, None], X[:1, None]], ids=lambda x: str(x.shape))
def test_rows_stack_along_the_leading_1_of_an_export(either, model, x):
    np.testing.assert_array_equal(either.run(model, {"input_0": x}), np.abs(x), strict=True)


@pytest.mark.parametrize("rows", [1, 3])
def test_several_inputs_stack_together(either, rows):
    for model, other in (("both-stack", X[:rows, :1]), ("one-stacks", 2 * X[:rows])):
        result = either.run(model, {"input_0": X[:rows], "input_1": other})
        np.testing.assert_array_equal(result, X[:rows] + other, strict=True)
    result = either.run("program", {"INPUT__0": X[:rows], "INPUT__1": X[:rows, 0]}, "OUTPUT__1")
    np.testing.assert_array_equal(result, X[:rows], strict=True)


def test_an_output_with_no_leading_1_gains_the_batch_axis(either):
    np.testing.assert_array_equal(
        either.run("two-from-one", {"input_0": X}), np.stack([X, X], 1), strict=True
    )


@pytest.mark.parametrize(
    ("model", "arrays", "fault"),
    [
        ("both-stack", {"input_0": X, "input_1": X[:2, :1]}, "'input_0' has 3, 'input_1' has 2"),
        ("both-stack", {"input_0": X, "input_1": X[:1, :1]}, "'input_0' has 3, 'input_1' has 1"),
        ("one-row", {"input_0": X[:, :3]}, r"int32\[3, 3\]; expected int32\[1, 4\]"),
        ("three-rows", {"input_0": X[:2]}, r"int32\[2, 4\]; expected int32\[3, 4\]"),
        ("one-row", {"input_0": X[:0]}, "an empty batch"),
        ("abs", {"input_0": X[:0]}, "an empty batch"),
    ],
)
def test_what_does_not_stack_is_refused(either, model, arrays, fault):
    with pytest.raises(InferenceServerException, match=fault):
        either.run(model, arrays)


@pytest.mark.parametrize(
    ("model", "x"),
    [("one-row", X), ("one-row", X[:1]), ("one-row", X[:, None]), ("three-rows", X), ("abs", X)],
)
def test_classification_ranks_each_row(either, model, x):
    expected = [[b"4:2", b"3:0"], [b"9:1", b"6:3"], [b"8:3", b"5:2"]][: len(x)]
    assert either.run(model, {"input_0": x}, classes=2).tolist() == expected
    assert either.run(model, {"input_0": x}, classes=1000).shape == (len(x), 4)


@pytest.mark.parametrize(
    ("shape", "has_batch_axis", "rows"),
    [
        ((10,), False, ()),
        ((10, 1, 1), False, ()),
        ((1, 10, 1, 1), False, (1,)),
        ((5, 1, 7, 10), True, (5,)),
        ((5, 8, 10), True, (5, 8)),
        ((5,), True, (5,)),
    ],
)
def test_which_axes_are_rows(shape, has_batch_axis, rows):
    assert ranked_rows(shape, has_batch_axis=has_batch_axis) == rows


def test_a_priority_reaches_the_engine(server, either):
    with server.faults.during("record"):
        for priority in (0, 1, 7):
            either.run("abs", {"input_0": X}, priority=priority)
    assert [request.priority for request in server.faults.recorded("requests")[-3:]] == [math.inf, 1, 7]


def test_a_model_with_no_state_has_sequences_too(either):
    x = {"input_0": X[0]}
    with pytest.raises(InferenceServerException, match="START flag"):
        either.run("abs", x, sequence_id=7)
    for flag in ("sequence_start", "sequence_end"):
        assert either.run("abs", x, sequence_id=7, **{flag: True}).tolist() == [3, 1, 4, 2]


@pytest.mark.parametrize(
    ("shape", "limit", "dims", "advertised"),
    [
        ((1, 4), 2, [4], [-1, 4]),
        ((-1, 4), 2, [4], [-1, 4]),
        ((4,), 2, [4], [-1, 4]),
        ((1, 4), 0, [-1, 4], [-1, 4]),
        ((1, 4), 0, [1, 4], [1, 4]),
    ],
)
def test_a_configuration_gives_names_shapes_labels_and_a_limit(either, shape, limit, dims, advertised):
    image, scores = (
        {"name": "image", "dims": dims},
        {"name": "scores", "dims": dims, "label_filename": "l.txt"},
    )
    config = json.dumps({"max_batch_size": limit, "input": [image], "output": [scores]})
    files = {"file:1/model.vgf": absolute(shape), "file:l.txt": b"a\r\nb\r\nc: d\r\n"}
    either.load_model("configured", config=config, files=files)
    assert either.described("metadata", "configured")["inputs"] == [
        {"name": "image", "datatype": "INT32", "shape": advertised}
    ]
    described = either.described("config", "configured")
    assert (described.get("max_batch_size", 0), described["output"][0]["dims"]) == (limit, dims)
    assert either.run("configured", {"image": X[:1]}, "scores").tolist() == [[3, 1, 4, 2]]
    ranked = either.run("configured", {"image": X[:2]}, "scores", classes=2)
    assert ranked.tolist() == [[b"4:2:c: d", b"3:0:a"], [b"9:1:b", b"6:3"]]
    assert either.run("configured", {"input_0": X[:1]}).tolist() == [[3, 1, 4, 2]]
    if limit:
        with pytest.raises(InferenceServerException, match="must be <= 2"):
            either.run("configured", {"image": X}, "scores")
