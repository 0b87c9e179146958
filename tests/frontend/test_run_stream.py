"""The RunWorkload and UploadModel protocols, message by message."""

import numpy as np
import pytest

from tests.support.served import add
from tests.support.server import wait_until
from tests.support.stand_in_models import adder, tiling
from tests.support.streams import RawCall, RawStream, refused, start_upload
from vgfclient._generated import workload_service_pb2 as pb

INT32 = pb.DATA_TYPE_INT32


def request(name="input_0", data_type=INT32, shape=(4,), data=bytes(16), copies=1, **fields):
    inputs = [pb.Tensor(name=name, data_type=data_type, shape=shape)] * copies
    return pb.RunWorkloadRequest(id=7, inputs=inputs, data=data, **fields)


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (request(name="x"), "input_0"),
        (request(name="é" * 100_000), "there is no input"),
        (request(shape=(5,), data=bytes(20)), "4"),
        (request(shape=(-4,)), "impossible shape"),
        (request(shape=(2**62, 2**62)), "impossible shape"),
        (request(shape=(1,) * 100), "impossible shape"),
        (request(data_type=pb.DATA_TYPE_FLOAT32), "int32"),
        (request(data_type=99), "unknown data type"),
        (request(data=bytes(15)), "expected 16 bytes"),
        (request(data=bytes(17)), "expected 16 bytes"),
        (request(copies=0), "input_0"),
        (request(copies=2), "twice"),
        (request(outputs=["y"]), "output_0"),
        (request(push_constants={"0": b"1234"}), "push"),
        (request(open=pb.Open(model="plus1")), "only the first"),
    ],
    ids=range(15),
)
def test_a_bad_request_gets_its_own_error_and_the_stream_goes_on(stand_in_channel, bad, message):
    with RawStream(stand_in_channel, "plus1") as stream:
        stream.send(bad)
        stream.run([1, 2, 3, 4])
        response = stream.receive()
        assert (response.id, response.error.code) == (7, 3)
        assert message in response.error.message
        assert stream.answer() == [2, 3, 4, 5]


def test_bytes_that_are_no_message_fail_one_request(stand_in_channel):
    with RawStream(stand_in_channel, "plus1") as stream:
        stream.send(b"\xff\xff\xff")
        stream.run([0] * 4)
        stream.error("INVALID_ARGUMENT")
        assert stream.answer() == [1] * 4


def test_chunks_may_be_cut_anywhere_and_those_of_a_refused_request_are_skipped(stand_in_channel):
    data = np.arange(12, dtype=np.int32).tobytes()
    with RawStream(stand_in_channel, "plus1") as stream:
        for name, shape in (("x", (3, 4)), ("input_0", (2, 4)), ("input_0", (4, 4)), ("input_0", (3, 4))):
            stream.send(request(name, shape=shape, data=data[:3], more=True))
            stream.send(pb.RunWorkloadRequest(data=data[3:41], more=True))
            stream.send(pb.RunWorkloadRequest(data=data[41:]))
        stream.end()
        for _ in range(3):
            stream.error("INVALID_ARGUMENT")
        assert stream.answer() == list(range(1, 13))
        assert list(stream.call) == []


@pytest.mark.parametrize(
    ("opening", "code"),
    [(request(), "INVALID_ARGUMENT"), (pb.RunWorkloadRequest(open=pb.Open(model="absent")), "NOT_FOUND")],
)
def test_a_failed_opening_ends_the_stream(stand_in_channel, opening, code):
    with RawCall(stand_in_channel, "RunWorkload") as stream, refused(code):
        stream.send(opening)
        next(stream.call)


def test_a_34_mb_output_and_a_model_larger_than_a_message(stand_in_client):
    row = np.arange(1024, dtype=np.int32)[None]
    y = stand_in_client.run(stand_in_client.upload(tiling((1, 1024), (8400, 1))), {"input_0": row})[
        "output_0"
    ]
    assert y.shape == (8400, 1024)
    assert (y == row).all()

    size = 1_200_000
    model = stand_in_client.upload(adder(9, (size,)))
    x = np.arange(2 * size, dtype=np.int32).reshape(2, size)
    assert model.size_bytes > 4 << 20
    assert (stand_in_client.run(model, {"input_0": x})["output_0"] == x + 9).all()


@pytest.mark.parametrize(
    ("size", "data", "digest", "message"),
    [
        (10, b"short", "", "cut short"),
        (2, b"long", "", "more bytes"),
        (0, b"", "", "empty"),
        (4, b"data", "sha256:" + "0" * 64, "announced as"),
        (4, b"data", "../../x", "a digest is"),
    ],
)
def test_an_upload_must_match_its_description(stand_in_channel, size, data, digest, message):
    with (
        start_upload(stand_in_channel, size, data, digest=digest) as upload,
        refused("INVALID_ARGUMENT", message),
    ):
        upload.end()
        next(upload.call)


def test_cancelled_streams_leave_nothing_behind(stand_in, stand_in_client, stand_in_channel):
    """benchmarks/soak.py does this tens of thousands of times, and watches resident memory."""
    for number in range(300):
        feedback = {"input_0": "output_0"} if number % 30 == 0 else {}
        with RawStream(stand_in_channel, "plus1", feedback=feedback) as stream:
            stream.run([0] * 4)
            stream.send(request(more=True))
    for _ in stand_in_client.stream("plus1", ({"input_0": np.zeros(4, np.int32)} for _ in range(1000))):
        break
    for name in ("vgf_streams", "vgf_queued_bytes", "vgf_queue_depth"):
        wait_until(lambda name=name: stand_in.metric(name) == 0, f"{name} to fall to 0")
    assert add(stand_in_client, "plus1") == 1


def test_a_half_received_request_outlives_its_model(stand_in, stand_in_client, stand_in_channel):
    stand_in_client.upload(adder(31), name="half")
    with RawStream(stand_in_channel, "half") as stream:
        wait_until(lambda: stand_in.metric("vgf_queued_bytes") == 0)
        stream.send(request(data=bytes(3), more=True))
        wait_until(lambda: stand_in.metric("vgf_queued_bytes"))
        stand_in_client.upload(adder(32), name="half")
        stand_in_client.delete_model("half:1")
        loaded = stand_in.metric("vgf_cache_models")
        stream.send(pb.RunWorkloadRequest(data=bytes(13)))
        stream.run([0] * 4)
        assert [stream.answer(), stream.answer()] == [[31] * 4, [32] * 4]
        assert stand_in.metric("vgf_cache_models") == loaded - 1


def test_each_request_of_a_dynamic_model_is_answered_in_its_own_shape(stand_in_client):
    model, lengths = stand_in_client.upload(tiling((-1,), [2])), [3, 3, 5, 5, 3]
    answers = stand_in_client.stream(model, [{"input_0": np.arange(n, dtype=np.int32)} for n in lengths])
    assert [answer["output_0"].tolist() for answer in answers] == [2 * list(range(n)) for n in lengths]
