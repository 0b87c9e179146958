"""The RunWorkload and UploadModel protocols, message by message."""

import numpy as np
import pytest

from tests.support.served import add, adder, tiling
from tests.support.server import wait_until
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
def test_a_bad_request_gets_its_own_error_and_the_stream_goes_on(live_channel, bad, message):
    with RawStream(live_channel, "plus1") as stream:
        stream.send(bad)
        stream.run([1, 2, 3, 4])
        response = stream.receive()
        assert (response.id, response.error.code) == (7, 3)
        assert message in response.error.message
        assert stream.answer() == [2, 3, 4, 5]


def test_bytes_that_are_no_message_fail_one_request(live_channel):
    with RawStream(live_channel, "plus1") as stream:
        stream.send(b"\xff\xff\xff")
        stream.run([0] * 4)
        stream.error("INVALID_ARGUMENT")
        assert stream.answer() == [1] * 4


def test_chunks_may_be_cut_anywhere_and_those_of_a_refused_request_are_skipped(live_channel):
    data = np.arange(12, dtype=np.int32).tobytes()
    with RawStream(live_channel, "plus1") as stream:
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
def test_a_failed_opening_ends_the_stream(live_channel, opening, code):
    with RawCall(live_channel, "RunWorkload") as stream, refused(code):
        stream.send(opening)
        next(stream.call)


def test_a_34_mb_output_and_a_model_larger_than_a_message(live_client):
    row = np.arange(1024, dtype=np.int32)[None]
    y = live_client.run(live_client.upload(tiling((1, 1024), (8400, 1))), {"input_0": row})["output_0"]
    assert y.shape == (8400, 1024)
    assert (y == row).all()

    size = 1_200_000
    model = live_client.upload(adder(9, (size,)))
    x = np.arange(2 * size, dtype=np.int32).reshape(2, size)
    assert model.size_bytes > 4 << 20
    assert (live_client.run(model, {"input_0": x})["output_0"] == x + 9).all()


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
def test_an_upload_must_match_its_description(live_channel, size, data, digest, message):
    with (
        start_upload(live_channel, size, data, digest=digest) as upload,
        refused("INVALID_ARGUMENT", message),
    ):
        upload.end()
        next(upload.call)


def test_cancelled_streams_leave_nothing_behind(live, live_client, live_channel):
    """benchmarks/soak.py does this tens of thousands of times, and watches resident memory."""
    for number in range(300):
        feedback = {"input_0": "output_0"} if number % 30 == 0 else {}
        with RawStream(live_channel, "plus1", feedback=feedback) as stream:
            stream.run([0] * 4)
            stream.send(request(more=True))
    for _ in live_client.stream("plus1", ({"input_0": np.zeros(4, np.int32)} for _ in range(1000))):
        break
    for name in ("vgf_streams", "vgf_queued_bytes", "vgf_queue_depth"):
        wait_until(lambda name=name: live.metric(name) == 0, f"{name} to fall to 0")
    assert add(live_client, "plus1") == 1
