"""Batches that the event loop polls, and their passing to threads."""

import numpy as np

from tests.support.served import add, adder, in_threads, shader
from tests.support.server import wait_until
from tests.support.streams import RawStream


def test_a_batch_that_outlasts_the_poll_is_answered_by_a_thread(live, live_client, live_channel):
    count = live.faults.count
    with RawStream(live_channel, live_client.upload(adder(60)).digest) as stream:

        def was_polled_first():
            polls, waits = count("held-polls"), count("held-waits")
            with live.faults.during("slow-device"):
                stream.run([1] * 4)
                wait_until(lambda: count("held-waits") > waits, "the loop to stop polling")
                stream.run([2] * 4)
            assert [stream.answer(), stream.answer()] == [[61] * 4, [62] * 4]
            return count("held-polls") > polls

        wait_until(was_polled_first)  # a model is polled once it is known to be quick
        wait_until(was_polled_first, "the loop to poll again")


def test_small_and_large_requests_mix(live_client):
    """Of these rows the loop polls for 1 or 3, only copies 17 in, and leaves 40 wholly to threads."""
    model = live_client.upload(adder(61, (8192,)), name="mixed")

    def work(number):
        random = np.random.default_rng(number)
        sizes = random.choice([1, 1, 1, 1, 1, 3, 17, 40], 30)
        inputs = [random.integers(0, 1 << 30, (rows, 8192), np.int32) for rows in sizes]
        answers = live_client.stream(model, ({"input_0": x} for x in inputs), max_in_flight=number + 1)
        for x, outputs in zip(inputs, answers, strict=True):
            assert np.array_equal(outputs["output_0"], x + 61)

    in_threads(3, work)


def test_a_device_that_outruns_the_loop_does_not_keep_it_from_others(live, live_client, live_channel):
    model = live_client.upload(shader("y[i] = x[i] + 62;"))
    count = live.faults.count
    with live.faults.during("quick-device"), RawStream(live_channel, model.digest) as flood:
        wait_until(lambda: add(live_client, model) and count("quick-polls"), "the model to be polled")
        before = count("quick-polls")
        flood.run(np.zeros((30_000, 4)))  # small enough to be polled, and a batch for each row
        wait_until(lambda: count("quick-polls") > before)
        assert add(live_client, "plus1") == 1
        assert live.metric("vgf_queue_depth") == 1, "the flood is still going"
    wait_until(lambda: not live.metric("vgf_queue_depth"))
