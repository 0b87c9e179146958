"""Stateful streams of a dynamic model."""

import pytest

from tests.support.stand_in_models import adder
from tests.support.streams import RawStream
from vgfclient._generated import workload_service_pb2 as pb

FED = pb.RunWorkloadRequest()  # it leaves its only input out


@pytest.fixture
def stream(stand_in_client, stand_in_channel):
    stand_in_client.upload(adder(7, (-1,), most_elements=5), name="stateful")
    with RawStream(stand_in_channel, "stateful", feedback={"input_0": "output_0"}) as stream:
        yield stream


def test_after_a_first_request_that_fails_the_next_may_bring_other_shapes(stream):
    stream.run([0] * 6)
    assert "cannot be built" in stream.error("INVALID_ARGUMENT")
    stream.send(FED)
    assert "the first request must give it" in stream.error("INVALID_ARGUMENT")
    stream.run([1, 2])
    stream.send(FED)
    assert [stream.answer(), stream.answer()] == [[8, 9], [15, 16]]


def test_once_a_request_has_run_no_failure_frees_the_shapes(stream):
    stream.run([1, 2])
    assert stream.answer() == [8, 9]
    for _ in range(2):
        stream.run([1, 2, 3])
        assert "keeps its shapes" in stream.error("INVALID_ARGUMENT")
    stream.send(FED)
    assert stream.answer() == [15, 16]


def test_the_stream_outlives_its_model(stream, stand_in_client):
    """Its outputs are sized only at its first request."""
    stand_in_client.delete_model("stateful")
    stream.run([0] * 4)
    stream.send(FED)
    assert [stream.answer(), stream.answer()] == [[7] * 4, [14] * 4]
