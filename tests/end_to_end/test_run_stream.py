"""RunWorkload, where what becomes of a message depends on the real engine."""

import numpy as np

from tests.support.served import add, adder, tiling
from tests.support.server import wait_until
from tests.support.streams import RawStream, refused, start_upload
from tests.support.tosa import Graph, convert
from vgfclient._generated import workload_service_pb2 as pb

INT32 = pb.DATA_TYPE_INT32


def request(name="input_0", data_type=INT32, shape=(4,), data=bytes(16), copies=1, **fields):
    inputs = [pb.Tensor(name=name, data_type=data_type, shape=shape)] * copies
    return pb.RunWorkloadRequest(id=7, inputs=inputs, data=data, **fields)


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


def test_an_empty_file_is_no_model(live_channel):
    with start_upload(live_channel, 0) as upload, refused("INVALID_ARGUMENT", "empty"):
        upload.end()
        next(upload.call)


def test_a_half_received_request_outlives_its_model(live, live_client, live_channel):
    live_client.upload(adder(31), name="half")
    with RawStream(live_channel, "half") as stream:
        wait_until(lambda: live.metric("vgf_queued_bytes") == 0)
        stream.send(request(data=bytes(3), more=True))
        wait_until(lambda: live.metric("vgf_queued_bytes"))
        live_client.upload(adder(32), name="half")
        live_client.delete_model("half:1")
        stream.send(pb.RunWorkloadRequest(data=bytes(13)))
        stream.run([0] * 4)
        assert [stream.answer(), stream.answer()] == [[31] * 4, [32] * 4]


def test_a_stateful_stream_of_a_dynamic_model_outlives_it(live_client, live_channel):
    live_client.upload(adder(33, (-1,)), name="outlived")
    with RawStream(live_channel, "outlived", feedback={"input_0": "output_0"}) as stream:
        live_client.delete_model("outlived")
        stream.run([0] * 3)
        stream.send(pb.RunWorkloadRequest())
        assert [stream.answer(), stream.answer()] == [[33] * 3, [66] * 3]


def test_a_stateful_stream_may_bring_other_shapes_after_those_that_cannot_be_built(live_client, live_channel):
    graph = Graph()
    x = graph.input((-1,), "i32")
    model = live_client.upload(
        convert(graph.mlir(graph.op("add", [x, graph.constant([1, 2], "i32")], ((2,), "i32"))))
    )
    with RawStream(live_channel, model.digest, feedback={"input_0": "output_0"}) as stream:
        stream.run([0] * 3)
        stream.error("INVALID_ARGUMENT")
        stream.run([0] * 2)
        stream.send(pb.RunWorkloadRequest())
        assert [stream.answer(), stream.answer()] == [[1, 2], [2, 4]]
