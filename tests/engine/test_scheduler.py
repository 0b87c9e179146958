"""Batching, fairness, deadlines and stateful streams, on a live server."""

from importlib.resources import files

import numpy as np
import pytest

from tests.support import toys
from tests.support.served import add, adder, in_threads, shader
from tests.support.server import wait_until
from tests.support.streams import RawStream, refused
from tests.support.tensor_shader import shifting_shader
from tests.support.tosa import Graph, convert
from vgfserve.vgf import DescriptorType, VgfBuilder


def depth_is(server, count):
    wait_until(lambda: server.metric("vgf_queue_depth") == count, f"a queue of {count}")


def fill_device(server, channel, client):
    """Leaves the device with all the batches that it takes at once. Call during "slow-device"."""
    streams = [RawStream(channel, client.upload(adder(900 + i)).digest) for i in range(3)]
    before = server.faults.count("submits")
    for stream in streams:
        stream.run([0] * 4)
    wait_until(lambda: server.faults.count("submits") >= before + 3)
    return streams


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


def test_a_network_exported_at_batch_1_gives_the_same_bits_in_batches(live_client):
    folder = files("vgfserve.cli") / "demo_model"
    model = live_client.upload(folder / "digits.vgf", name="digits")
    (pixels,), (scores,) = model.inputs, model.outputs
    with np.load(folder / "samples.npz") as samples:
        images, expected = samples["images"].reshape(-1, *pixels.shape), samples["scores"]

    def was_batched():
        answers = list(live_client.stream(model, ({pixels.name: image} for image in images)))
        np.testing.assert_array_equal(np.concatenate([each[scores.name] for each in answers]), expected)
        return any(each.timings.batch_size > 1 for each in answers)

    wait_until(was_batched)


def test_a_model_with_shaders_runs_its_rows_in_turn(live_client):
    model = live_client.upload(shader("y[i] = x[i] + 37;"), name="unbatched")
    x = np.arange(20, dtype=np.int32).reshape(5, 4)
    outputs = live_client.run(model, {"input_0": x})
    np.testing.assert_array_equal(outputs["output_0"], x + 37)
    assert (model.batchable, outputs.timings.batch_size) == (False, 1)


def test_a_shader_that_reads_and_writes_tensors(live_client):
    builder = VgfBuilder()
    x = builder.input("x", np.uint32, [4], descriptor_type=DescriptorType.TENSOR_ARM)
    y = builder.output("y", np.uint32, [4], descriptor_type=DescriptorType.TENSOR_ARM)
    builder.shader("shift", shifting_shader(), inputs=[x], outputs=[y], dispatch=[1])
    outputs = live_client.run(live_client.upload(builder.to_bytes()), {"x": [[1, 2, 3, 4], [5, 6, 7, 8]]})
    assert outputs["y"].tolist() == [[4, 7, 7, 0], [8, 7, 7, 0]]


def test_no_size_of_batch_waits_for_a_compilation(live, live_client):
    held = live.faults.count("held-builds")
    with live.faults.during("slow-batch-build"):
        model = live_client.upload(adder(33), name="growing")
        wait_until(lambda: live.faults.count("held-builds") > held)
        for rows in range(1, 35):
            x = np.arange(rows * 4, dtype=np.int32).reshape(rows, 4)
            np.testing.assert_array_equal(live_client.run(model, {"input_0": x})["output_0"], x + 33)


def test_a_model_that_is_run_once_is_compiled_once(live, live_client):
    with live.faults.during("slow-batch-build"):
        model = live_client.upload(adder(34))
        before = live.metric("vgf_cache_misses_total")
        assert add(live_client, model) == 34
        assert live.metric("vgf_cache_misses_total") == before


def test_a_bad_request_does_not_harm_its_neighbours(live, live_client, live_channel):
    with RawStream(live_channel, "plus1") as stream:
        for x in ([1] * 4, np.zeros((1, 0)), np.zeros((0, 4)), [2] * 3, [[3] * 4, [4] * 4]):
            stream.run(x)
        assert stream.answer() == [2] * 4
        for _ in range(3):
            assert "expected" in stream.error("INVALID_ARGUMENT")
        assert stream.answer() == [4] * 4 + [5] * 4


def test_a_busy_model_does_not_starve_another(live, live_client, live_channel):
    quiet = live_client.upload(adder(35))
    with RawStream(live_channel, "plus1") as flood:
        flood.run(np.zeros((2_000_000, 4)))
        wait_until(lambda: live.metric("vgf_queue_depth"))
        assert add(live_client, quiet) == 35
        assert live.metric("vgf_queue_depth") == 1, "the flood is still going"
    depth_is(live, 0)


def test_expired_and_cancelled_requests_never_reach_the_device(live, live_client, live_channel):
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


def test_a_shader_sees_nothing_of_earlier_requests(live_client):
    model = live_client.upload(shader("if (x[i] != 0) y[i] = x[i];"))
    x = np.int32([[7] * 4, [0] * 4, [8] * 4, [0] * 4])
    np.testing.assert_array_equal(live_client.run(model, {"input_0": x})["output_0"], x)
    assert [add(live_client, model, x) for x in (5, 0)] == [5, 0]


def test_a_dynamic_model_runs_at_more_shapes_than_are_kept(live_client):
    model = live_client.upload(adder(38, (-1,)))
    for length in (*range(1, 12), 1):
        assert add(live_client, model, length, (length,)) == length + 38


def test_stateful_streams_keep_their_own_state(live, live_client):
    model = live_client.upload(toys.sum_and_difference())
    options = {"feedback": {"input_1": "output_0"}, "outputs": ["output_1"], "return_errors": True}

    def work(number):
        step = {"input_0": np.full(4, number, np.int32)}
        reset = step | {"input_1": np.full(4, 100, np.int32)}
        requests = [step, step, {"input_0": np.zeros((2, 4), np.int32)}, step, reset, step]
        answers = list(live_client.stream(model, requests, **options))
        assert answers.pop(2).code.name == "INVALID_ARGUMENT"
        assert all(list(outputs) == ["output_1"] for outputs in answers)
        states = [number - int(outputs["output_1"][0]) for outputs in answers]
        assert states == [0, number, 2 * number, 100, 100 + number]

    before = live.metric("vgf_cache_bytes")
    in_threads(6, work)
    wait_until(lambda: live.metric("vgf_cache_bytes") <= before, "the streams' sessions to be freed")


def test_state_that_cannot_be_fed_back_is_refused(live_client):
    graph = Graph()
    x = graph.input((4,), "i32")
    model = live_client.upload(convert(graph.mlir(graph.op("cast", [x], ((4,), "f32")))))
    for feedback, message in (({"input_0": "output_0"}, "float32"), ({"state": "output_0"}, "among")):
        with refused("INVALID_ARGUMENT", message):
            list(live_client.stream(model, [{}], feedback=feedback))


@pytest.mark.parametrize("case", ["tensor_strides", "rank0"])
def test_unusual_layouts_take_a_batch_axis(live_client, shared, case):
    folder = shared / "cases" / "formats" / case
    model = live_client.upload(folder / "model.vgf")
    inputs = {
        spec.name: np.stack([np.load(folder / f"input_{i}.npy")] * 3) for i, spec in enumerate(model.inputs)
    }
    for row in live_client.run(model, inputs)[model.outputs[0].name]:
        np.testing.assert_allclose(row, np.load(folder / "expected_0.npy"), rtol=1e-5, atol=2e-5)
