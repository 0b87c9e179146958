"""The blocking client against a real server."""

import itertools
import pickle
import queue
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest

from tests.support import toys
from tests.support.toys import negatives
from vgfclient import Client, InlineModel, VgfError


@pytest.fixture
def client(server):
    with Client(server.address) as client:
        yield client


def firsts(answers):
    return [a.code if isinstance(a, VgfError) else a["output_0"][0] for a in answers]


def test_a_model_is_described_and_found_by_every_reference(client):
    model = client.upload(toys.absolute((2, 3)), name="grid")
    assert (model.name, model.version, str(model)) == ("grid", 1, "grid:1")
    assert [(spec.name, spec.dtype, spec.shape) for spec in model.inputs] == [("input_0", np.int32, (2, 3))]
    assert client.get_model("grid") == model
    assert model in client.list_models()
    x = np.arange(-6, 0, dtype=np.int32).reshape(3, 2).T
    for reference in (model, "grid", "grid:1", model.digest):
        for value in (x, x.tolist(), x.astype(">i4"), np.stack([x, 2 * x])):
            result = client.run(reference, {"input_0": value})["output_0"]
            np.testing.assert_array_equal(result, np.abs(np.array(value, np.int32)), strict=True)
            assert result.flags.writeable
    client.delete_model("grid")
    with pytest.raises(VgfError) as caught:
        client.run(model, {"input_0": x})
    assert caught.value.code is grpc.StatusCode.NOT_FOUND


def test_known_bytes_are_not_sent_again(client, tmp_path):
    path, calls = tmp_path / "model.vgf", []
    path.write_bytes(toys.absolute((7,)))
    first = client.upload(path, progress=lambda *call: calls.append(call))
    second = client.upload(path.read_bytes(), "again", progress=lambda *call: calls.append(call))
    assert calls == [(path.stat().st_size,) * 2]
    assert first.digest == second.digest


def test_lists_follow_a_new_version_at_once(client):
    for element, dtype in (("i32", np.int32), ("f32", np.float32)):
        client.upload(toys.absolute(element=element), name="changing")
        assert client.run("changing", {"input_0": [1, 2, 3, -4]})["output_0"].dtype == dtype


def test_tensors_larger_than_a_message(client):
    x = -np.arange(2_000_000, dtype=np.int32)
    assert np.array_equal(client.run(client.upload(toys.absolute(x.shape)), {"input_0": x})["output_0"], -x)


def test_modules_push_constants_and_inline_models(client):
    files = {"source": toys.scale_placeholder(), "modules": {"scale": toys.SCALE_SHADER}}
    for model, push_constants in (
        (client.upload(**files), {"scale": np.float32(2)}),
        (InlineModel(**files), {0: np.array([2], ">f4")}),
    ):
        outputs = client.run(model, {"x": [1, 2, 3, 4]}, push_constants=push_constants)
        assert outputs["y"].tolist() == [2, 4, 6, 8]


def test_results_and_errors_can_cross_processes(client):
    outputs = pickle.loads(pickle.dumps(client.run("abs", negatives(1))))
    assert outputs.timings.batch_size == 1
    assert outputs.timings.total_seconds > 0
    error = pickle.loads(pickle.dumps(VgfError(grpc.StatusCode.NOT_FOUND, "why")))
    assert (error.code, str(error)) == (grpc.StatusCode.NOT_FOUND, "why")


def test_threads_get_their_own_answers(client):
    with ThreadPoolExecutor(8) as pool:
        assert firsts(pool.map(lambda i: client.run("abs", negatives(i)), range(200))) == list(range(200))


def test_a_stream_copies_each_input_as_it_is_drawn(client):
    def reusing_one_array():
        inputs = negatives(0)
        for value in range(100):
            inputs["input_0"][:] = -value
            yield inputs

    assert firsts(client.stream("abs", reusing_one_array())) == list(range(100))
    assert list(client.stream("abs", [])) == []


def test_a_bad_request_raises_or_is_yielded_in_its_place(client):
    wrong_type, too_large = {"input_0": np.zeros(4)}, {"input_0": [1 << 40] * 4}
    requests = [negatives(1), wrong_type, too_large, np.zeros(4), negatives(2)]
    invalid = grpc.StatusCode.INVALID_ARGUMENT
    assert firsts(client.stream("abs", requests, return_errors=True)) == [1, invalid, invalid, invalid, 2]
    answers = client.stream("abs", requests)
    assert firsts([next(answers)]) == [1]
    with pytest.raises(VgfError, match="int32"):
        next(answers)


def test_an_error_in_the_inputs_comes_after_the_earlier_answers(client):
    answers = client.stream("abs", (negatives(6 // divisor) for divisor in (3, 2, 0)))
    assert firsts(itertools.islice(answers, 2)) == [2, 3]
    with pytest.raises(ZeroDivisionError):
        next(answers)


def test_an_input_may_wait_for_an_earlier_output(client):
    inputs = queue.SimpleQueue()
    inputs.put(negatives(1))
    for outputs in client.stream("abs", iter(inputs.get, None)):
        value = outputs["output_0"][0]
        inputs.put(negatives(2 * value) if value < 64 else None)
    assert value == 64


@pytest.mark.parametrize("window", [1, 5])
def test_inputs_are_drawn_no_further_ahead_than_asked(client, window):
    dealt_with, leads = [], []

    def inputs():
        for index in range(30):
            leads.append(index + 1 - len(dealt_with))
            yield negatives(index)

    for outputs in client.stream("abs", inputs(), max_in_flight=window):
        time.sleep(0.002)
        dealt_with.append(outputs)
    assert len(dealt_with) == 30
    assert max(leads) <= window


def test_state_is_fed_back_and_outputs_are_selected(client):
    model = client.upload(toys.sum_and_difference())
    requests = [{"input_0": [1] * 4, "input_1": [100] * 4}, {"input_0": [2] * 4}, {"input_0": [3] * 4}]
    answers = client.stream(model, requests, feedback={"input_1": "output_0"}, outputs=["output_1"])
    assert [{name: array[0] for name, array in a.items()} for a in answers] == [
        {"output_1": value} for value in (1 - 100, 2 - 101, 3 - 103)
    ]


def test_leaving_early_and_dropping_a_client_leave_no_thread(server):
    before = set(threading.enumerate())
    client = Client(server.address)
    client.run("abs", negatives(1), timeout=60)
    for _ in range(20):
        for _ in client.stream("abs", itertools.repeat(negatives(1))):
            break
    del client
    for thread in set(threading.enumerate()) - before:
        thread.join(20)
        assert not thread.is_alive(), thread.name


def test_a_closed_client_says_so(client):
    answers = client.stream("abs", itertools.repeat(negatives(1)))
    next(answers)
    client.close()
    for action in (client.list_models, lambda: client.run("abs", negatives(1)), lambda: list(answers)):
        with pytest.raises(VgfError, match="closed"):
            action()
