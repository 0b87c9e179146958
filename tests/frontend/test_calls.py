"""`call`, and what a model says of its methods."""

import warnings

import ml_dtypes
import numpy as np
import pytest

from tests.support.server import wait_until
from tests.support.stand_in_models import adder, scale_placeholder, sum_and_difference, tiling
from tests.support.stand_in_programs import METADATA, counter, mirror
from tests.support.streams import RawCall, RawStream, refused
from vgfclient import InlineModel, VgfWarning
from vgfclient.shared import pb

PAIR = mirror(("float32", [2, 3]), ("int64", []))
SIGNATURE = "forward(float32[2, 3], int64[]) -> (int64[], float32[2, 3])"
MATRIX = np.arange(6, dtype=np.float32).reshape(2, 3)


@pytest.fixture
def client(stand_in_client):
    return stand_in_client


def types(specs):
    return [(spec.dtype.name, spec.shape) for spec in specs]


def test_a_model_describes_its_methods_state_and_metadata(client):
    model = client.upload(counter(), "described")
    assert list(model.methods) == ["add", "pick", "clear"]
    assert types(model.methods["pick"].arguments) == types(model.methods["pick"].results) == [("int64", ())]
    assert types(model.state) == [("int64", (2,))]
    assert repr(model.metadata) == repr(METADATA)  # False is not 0
    assert (model.inputs, model.outputs) == ((), ())
    assert {model} == {client.get_model("described")}


@pytest.mark.parametrize("dtype", ["bool", "int64", "float64", "bfloat16", "uint8"])
@pytest.mark.parametrize("shape", [(), (2, 3), (0, 3)])
def test_types_and_shapes_come_back_as_they_went(client, dtype, shape):
    values = np.arange(1, 7)[: int(np.prod(shape))].reshape(shape).astype(dtype)
    results = client.call(InlineModel(mirror(("int8", [1]), (dtype, shape))), [5], values)
    assert isinstance(results, tuple)
    assert types(results) == [(dtype, shape), ("int8", (1,))]
    assert results[0].tobytes() == values.tobytes()
    assert results.timings.batch_size == 1


@pytest.mark.parametrize(
    "matrix",
    [np.asfortranarray(MATRIX), MATRIX.astype(">f4"), np.repeat(MATRIX, 2, 1)[:, ::2], MATRIX.tolist()],
)
def test_any_memory_order_and_plain_numbers_are_taken(client, matrix):
    number, same = client.call(client.upload(PAIR), matrix, (1 << 62) + 1)
    assert (number.tolist(), same.tolist()) == ((1 << 62) + 1, MATRIX.tolist())


def test_each_row_of_a_batch_starts_from_the_initial_state(client):
    model = client.upload(counter(10))
    for _ in range(2):
        assert client.call(model, [[1, 2], [3, 4]], method="add")[0].tolist() == [[11, 12], [13, 14]]
    assert client.call(model, method="clear") == ()


@pytest.mark.parametrize(
    ("arguments", "fault"),
    [
        ((MATRIX,), "expected 2 arguments, got 1"),
        ((0.5, MATRIX, 1), "expected 2 arguments, got 3"),
        ((MATRIX.astype(np.float64), 1), "argument 0 is float64[2, 3], but float32[2, 3] is expected"),
        ((MATRIX.astype(ml_dtypes.bfloat16), 1), "argument 0 is bfloat16[2, 3], but"),
        ((MATRIX.T, 1), "argument 0 is float32[3, 2], but"),
        ((MATRIX, np.int32(1)), "argument 1 is int32[], but int64[] is expected"),
        ((MATRIX, [1, 2]), "one length on every argument, but they have none, 2"),
    ],
)
def test_wrong_arguments_are_refused_with_the_signature(client, arguments, fault):
    with refused("INVALID_ARGUMENT") as caught:
        client.call(client.upload(PAIR), *arguments)
    assert fault in str(caught.value)
    assert str(caught.value).endswith(SIGNATURE)


def test_a_number_that_would_lose_something_is_refused(client):
    with refused("INVALID_ARGUMENT", r"argument 1 is expected as int64, which cannot hold 1\.5"):
        client.call(client.upload(PAIR), MATRIX, 1.5)


@pytest.mark.parametrize("method", ["forward", "subtract", "", None])
def test_a_wrong_method_is_refused_with_the_right_ones(client, method):
    with refused("INVALID_ARGUMENT", "'add', 'pick', 'clear'"):
        client.call(client.upload(counter()), [1, 2], method=method)


def test_run_and_stream_point_to_call_where_there_is_no_forward(client):
    model, advice = client.upload(counter()), "use `call` with one of 'add', 'pick', 'clear'"
    with refused("INVALID_ARGUMENT", advice):
        client.run(model, {"input_0": [1, 2]})
    for feedback in None, {"input_0": "output_0"}:
        with refused("INVALID_ARGUMENT", advice):
            list(client.stream(model, [{}], feedback=feedback))


def test_run_and_call_take_turns_on_one_model(client):
    model, a, b = client.upload(sum_and_difference()), [5] * 4, [1] * 4
    for _ in range(2):
        assert [result[0] for result in client.call(model, a, b)] == [6, 4]
        assert client.run(model, {"input_1": b, "input_0": a})["output_1"][0] == 4


def test_a_vgf_may_be_dynamic_or_take_push_constants(client):
    assert client.call(client.upload(tiling([-1], [2])), [1, 2, 3])[0].tolist() == [1, 2, 3] * 2
    model = client.upload(scale_placeholder(), modules={"scale": b"code"})
    assert client.call(model, [1] * 4, push_constants={"scale": np.float32([3])})[0].tolist() == [3] * 4


def test_calls_follow_a_name_to_a_version_with_other_types(client):
    for dtype in "int8", "float64":
        client.upload(mirror((dtype, [1])), "followed")
        assert client.call("followed", [1])[0].dtype == dtype


def test_warnings_are_issued_once_for_an_upload_and_logged(stand_in, client):
    with warnings.catch_warnings(record=True) as issued:
        warnings.simplefilter("always")
        model = client.upload(mirror(warnings=["first", "second"]), "warned")
        assert client.get_model("warned").warnings == ("first", "second")
        client.call(model)
        client.upload(adder(1))
    assert [(each.category, str(each.message), each.filename) for each in issued] == [
        (VgfWarning, "warned:1: first; second", __file__)
    ]
    logged = [(event["model"], event["warning"]) for event in stand_in.events("model has a warning")]
    # The server is shared, and other tests change signatures.
    assert [each for each in logged if "signature" not in each[1]] == [
        ("warned", "first"),
        ("warned", "second"),
    ]


def test_the_model_folder_takes_programs(stand_in, client):
    (folder := stand_in.folder / ".counting").mkdir()
    (folder / "model.pte").write_bytes(counter(3))
    folder.rename(stand_in.folder / "counting")
    wait_until(lambda: "counting" in [model.name for model in client.list_models()])
    assert client.call("counting", 1, method="pick")[0] == 3


def test_what_a_stream_cannot_honour_is_refused(stand_in_channel):
    with RawStream(stand_in_channel, "plus1") as stream:
        stream.run([0] * 4, method="forward")
        assert "opened for calls" in stream.error("INVALID_ARGUMENT")
    with RawStream(stand_in_channel, None, calls={"model": "plus1"}) as stream:
        misnamed = {"name": "x", "data_type": pb.DATA_TYPE_INT32, "shape": [4]}
        stream.send(pb.RunWorkloadRequest(inputs=[misnamed], data=bytes(16)))
        assert "argument 0 is 'input_0', not 'x'" in stream.error("INVALID_ARGUMENT")
        stream.run([0] * 4)
        assert stream.answer() == [1] * 4
    for opening in {"calls": {}}, {"calls": {"model": "plus1"}, "feedback": {"input_0": "output_0"}}:
        with RawCall(stand_in_channel, "RunWorkload") as call, refused("INVALID_ARGUMENT"):
            call.send(pb.RunWorkloadRequest(open=opening))
            next(call.call)
