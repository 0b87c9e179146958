"""Batches, deadlines and stateful streams, from the client to the device and back."""

import numpy as np

from tests.end_to_end.busy_device import depth_is, fill_device
from tests.support import toys
from tests.support.served import adder, in_threads, shader
from tests.support.server import running_server, wait_until
from tests.support.streams import RawStream, refused
from tests.support.tosa import Graph, convert


def test_32_clients_get_their_own_answers_from_shared_batches(live, live_client):
    live_client.upload(adder(32), name="crowded")

    def work(number):
        inputs = [np.arange(4, dtype=np.int32) + 1000 * number + step for step in range(5)]
        with live.client() as client:
            for x, outputs in zip(
                inputs, client.stream("crowded", ({"input_0": x} for x in inputs)), strict=True
            ):
                assert outputs["output_0"].tolist() == (x + 32).tolist()

    def batches_are_shared():
        in_threads(32, work)
        rows, batches = (live.metric(f"vgf_batch_size_{part}", model="crowded") for part in ("sum", "count"))
        return rows > batches

    wait_until(batches_are_shared)


def test_a_client_learns_whether_and_how_its_request_was_batched(live_client):
    graph, kernel = live_client.upload(adder(31), name="batched"), live_client.upload(shader("y[i] = 37;"))
    rows = {"input_0": np.zeros((2, 4), np.int32)}
    assert (graph.batchable, kernel.batchable) == (True, False)
    assert live_client.run(kernel, rows).timings.batch_size == 1
    wait_until(lambda: live_client.run(graph, rows).timings.batch_size == 2)


def test_a_bad_request_does_not_harm_its_neighbours(live, live_client, live_channel):
    with RawStream(live_channel, "plus1") as stream:
        for x in ([1] * 4, np.zeros((1, 0)), np.zeros((0, 4)), [2] * 3, [[3] * 4, [4] * 4]):
            stream.run(x)
        assert stream.answer() == [2] * 4
        for _ in range(3):
            assert "expected" in stream.error("INVALID_ARGUMENT")
        assert stream.answer() == [4] * 4 + [5] * 4


def test_expired_and_cancelled_requests_are_counted_and_never_run(live, live_client, live_channel):
    live_client.upload(shader("y[i] = x[i] + 36;"), name="impatient")
    with RawStream(live_channel, "impatient") as stream:
        with live.faults.during("slow-device"):
            blockers = fill_device(live, live_channel, live_client)
            with RawStream(live_channel, "impatient") as leaving:
                leaving.run([0] * 4)
                stream.run([0] * 4, timeout_us=1)
                stream.run([1] * 4)
                depth_is(live, 3)
            depth_is(live, 2)
        assert "deadline" in stream.error("DEADLINE_EXCEEDED")
        assert stream.answer() == [37] * 4
    for blocker in blockers:
        with blocker:
            blocker.answer()
    assert live.metric("vgf_batch_size_sum", model="impatient") == 1
    for status in ("OK", "CANCELLED", "DEADLINE_EXCEEDED"):
        assert live.metric("vgf_requests_total", model="impatient", status=status) == 1


def test_stateful_streams_keep_their_own_state(tmp_path):
    options = {"feedback": {"input_1": "output_0"}, "outputs": ["output_1"], "return_errors": True}

    def work(number):
        step = {"input_0": np.full(4, number, np.int32)}
        reset = step | {"input_1": np.full(4, 100, np.int32)}
        requests = [step, step, {"input_0": np.zeros((2, 4), np.int32)}, step, reset, step]
        answers = list(client.stream(model, requests, **options))
        assert answers.pop(2).code.name == "INVALID_ARGUMENT"
        assert all(list(outputs) == ["output_1"] for outputs in answers)
        states = [number - int(outputs["output_1"][0]) for outputs in answers]
        assert states == [0, number, 2 * number, 100, 100 + number]

    # A server of its own, on which no other model grows meanwhile.
    with running_server(tmp_path) as server, server.client() as client:
        model = client.upload(toys.sum_and_difference())
        before = server.metric("vgf_cache_bytes")
        in_threads(6, work)
        wait_until(lambda: server.metric("vgf_cache_bytes") == before, "the streams' sessions to be freed")


def test_state_that_cannot_be_fed_back_is_refused(live_client):
    graph = Graph()
    x = graph.input((4,), "i32")
    model = live_client.upload(convert(graph.mlir(graph.op("cast", [x], ((4,), "f32")))))
    for feedback, message in (({"input_0": "output_0"}, "float32"), ({"state": "output_0"}, "among")):
        with refused("INVALID_ARGUMENT", message):
            list(live_client.stream(model, [{}], feedback=feedback))


def test_a_client_that_leaves_takes_its_waiting_rows_with_it(live, live_channel):
    with RawStream(live_channel, "plus1") as flood:
        flood.run(np.zeros((2_000_000, 4)))
        depth_is(live, 1)
    depth_is(live, 0)
