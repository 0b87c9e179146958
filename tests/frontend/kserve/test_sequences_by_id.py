"""Sequences by `sequence_id`, through two front ends and two engines."""

import itertools
import json
import os
import queue
import signal
import time
from contextlib import ExitStack, closing
from http.client import HTTPConnection

import numpy as np
import pytest
from tritonclient.utils import InferenceServerException

from tests.support.children import one_to_each_front_end
from tests.support.server import PATIENCE, wait_until
from tests.support.stand_in import running_stand_in
from tests.support.stand_in_programs import counter
from tests.support.triton import TRANSPORTS, Triton, fetch, read_answer, tensors

OPTIONS = "--http-listen", "127.0.0.1:0", "--max-sequences", 8, "--max-connection-seconds", 1
ADD = {"vgf_method": "add"}
NOT_OPEN = "not open.*START flag"
IDS = itertools.count(1)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    options = *OPTIONS, "--front-ends", 2, "--device", "0,1"
    with running_stand_in(tmp_path_factory.mktemp("sequences"), *options) as server:
        with server.client() as client:
            client.upload(counter(), "counter")
        yield server
        assert "Traceback" not in server.log()


def add(client, identity, amount=1, flags="", model="counter", **options):
    """The total so far."""
    options |= {"sequence_start": "start" in flags, "sequence_end": "end" in flags, "parameters": ADD}
    total = client.run(model, {"input_0": np.int64([[amount, 0]])}, sequence_id=identity, **options)
    return int(total[0, 0])


def test_sequences_interleave_over_any_connections_and_transports(server):
    identities = [1 << 40, str(1 << 40), "chat", "c" * 128, 3, 4]
    with ExitStack() as stack:
        clients = itertools.cycle(
            [stack.enter_context(Triton(server, each)) for each in [*TRANSPORTS] * 5][:9]
        )
        for step, flags in enumerate(["start", "", "", "end"], 1):
            for amount, identity in enumerate(identities, 1):
                assert add(next(clients), identity, amount, flags) == step * amount
    assert server.metric("vgf_sequences") == 0
    assert len({pid for pid, _ in server.faults.recorded("runs")}) == 2


def test_only_the_start_flag_opens_one_and_it_also_restarts(server, either):
    identity = next(IDS)
    with pytest.raises(
        InferenceServerException, match=f"sequence {identity} of model 'counter' is {NOT_OPEN}"
    ):
        add(either, identity)
    assert [add(either, identity, flags=flags) for flags in ("start", "", "start", "", "end")] == [
        1,
        2,
        1,
        2,
        3,
    ]
    with pytest.raises(InferenceServerException, match=NOT_OPEN):
        add(either, identity)
    assert add(either, identity, 5, "start end") == 5
    assert server.metric("vgf_sequences") == 0


def test_a_refused_request_leaves_its_sequence_as_it_was(either):
    identity = next(IDS)
    add(either, identity, 1, "start")
    for flag in ("sequence_start", "sequence_end"):
        for x, fault in ((np.int64([[1, 0]] * 2), "one row at a time"), (np.int32([1, 0]), "expected int64")):
            with pytest.raises(InferenceServerException, match=fault):
                either.run("counter", {"input_0": x}, sequence_id=identity, parameters=ADD, **{flag: True})
    assert add(either, identity, 1, "end") == 2


def test_a_step_whose_answer_has_no_room_is_refused_before_it_runs(tmp_path):
    with running_stand_in(tmp_path, *OPTIONS, "--max-queued-bytes", 1200) as server:
        with server.client() as own:
            own.upload(counter(), "counter")
        with Triton(server, "grpc") as client:
            add(client, 1, 1, "start")
            with pytest.raises(InferenceServerException, match="--max-queued-bytes"):
                add(client, 1, classes=2)
            assert add(client, 1) == 2


def step(connection, identity, data=(1, 0), **flags):
    x = {"name": "input_0", "datatype": "INT64", "shape": [2], "data": data}
    body = {"inputs": [x], "parameters": ADD | {"sequence_id": identity} | flags}
    connection.request("POST", "/v2/models/counter/infer", json.dumps(body))
    return read_answer(connection.getresponse())


def test_an_old_connection_closes_only_once_it_carries_no_sequence(server):
    def closes(connection):
        connection.request("GET", "/v2")
        return read_answer(connection.getresponse()).headers["Connection"] == "close"

    first, second = next(IDS), next(IDS)
    with (
        closing(HTTPConnection(server.http_address)) as busy,
        closing(HTTPConnection(server.http_address)) as younger,
    ):
        for identity in (first, second):
            step(busy, identity, sequence_start=True)
        assert step(busy, first, [1.5, 0], sequence_start=True).status == 400
        wait_until(lambda: closes(younger))
        assert not closes(busy)
        answers = [step(busy, identity, sequence_end=True) for identity in (first, second)]
    assert [answer.headers["Connection"] for answer in answers] == [None, "close"]
    assert [answer.json["outputs"][0]["data"] for answer in answers] == [[2, 0]] * 2


def test_one_that_fails_as_it_runs_or_expires_must_start_again(server, either):
    failing, idle = next(IDS), next(IDS)
    add(either, failing, 1, "start")
    with pytest.raises(InferenceServerException, match="out of range"):
        either.run(
            "counter", {"input_0": np.int64([9])}, sequence_id=failing, parameters={"vgf_method": "pick"}
        )
    add(either, idle, 1, "start")
    with server.faults.during("expire"):
        wait_until(lambda: server.metric("vgf_sequences") == 0)
    for identity in (failing, idle):
        with pytest.raises(InferenceServerException, match=NOT_OPEN):
            add(either, identity)


def test_the_limit_counts_them_and_an_end_makes_room_at_once(either):
    identities = [next(IDS) for _ in range(9)]
    for identity in identities[:8]:
        add(either, identity, 1, "start")
    with pytest.raises(InferenceServerException, match="--max-sequences"):
        add(either, identities[8], 1, "start")
    for identity in identities[:8]:
        assert add(either, identity, 1, "end") == 2
        assert add(either, identities[8], 1, "start end") == 1


def test_a_sequence_keeps_its_version_and_each_version_has_its_own_ids(server, either):
    name = f"swapped-{next(IDS)}"
    with server.client() as own:
        own.upload(counter(100), name)
        assert add(either, 1, 1, "start", name) == 101
        own.upload(counter(200), name)
    assert add(either, 1, 1, "start", name, model_version="2") == 201
    assert add(either, 1, 1, "", name) == 102
    with server.client() as own:
        own.delete_model(f"{name}:1")
    assert add(either, 1, 1, "end", name, model_version="1") == 103
    with pytest.raises(InferenceServerException, match="there is no model"):
        add(either, 1, 1, "", name, model_version="1")
    assert add(either, 1, 1, "end", name) == 202


def test_a_stream_need_not_wait_for_answers(server):
    answers, identities = queue.SimpleQueue(), (next(IDS), "pipelined")
    with Triton(server, "grpc") as client:
        client.start_stream(lambda result, error: answers.put(error or result))
        for step, identity in itertools.product(range(50), identities):
            flags = {"sequence_id": identity, "sequence_start": step in (0, 20), "sequence_end": step == 49}
            x = tensors(client.api, {"input_0": np.int64([1, 0])})
            client.async_stream_infer("counter", x, parameters=ADD, **flags)
        totals = [answers.get(timeout=PATIENCE).as_numpy("output_0")[0] for _ in range(100)]
    assert totals[::2] == totals[1::2] == [*range(1, 21), *range(1, 31)]


@pytest.mark.parametrize(
    ("parameters", "fault"),
    [
        ({"sequence_start": True}, "need a sequence_id"),
        ({"sequence_id": 1.5}, "an integer, or a string"),
        ({"sequence_id": True}, "an integer, or a string"),
        ({"sequence_id": "c" * 129}, "up to 128"),
        ({"sequence_id": 1, "sequence_start": "true"}, "true or false"),
    ],
)
def test_wrong_parameters_are_refused(server, parameters, fault):
    answer = fetch(server, "/v2/models/counter/infer", {"inputs": [], "parameters": parameters})
    assert answer.status == 400
    assert fault in answer.json["error"]


def test_a_model_with_state_says_that_it_takes_sequences(either):
    config = either.described("config", "counter")
    assert int(config["sequence_batching"]["max_sequence_idle_microseconds"]) == 300e6
    assert "dynamic_batching" not in config


def test_a_drain_waits_for_a_sequence_that_moves_between_front_ends(tmp_path):
    def connect():
        client = Triton(server, "grpc")
        assert client.is_server_live()
        return client

    options = "--front-ends", 2
    with running_stand_in(tmp_path, *options) as server:
        with server.client() as own:
            own.upload(counter(), "counter")
        with one_to_each_front_end(server, connect) as found:
            first, second = found.values()
            add(first, 1, 1, "start")
            server.process.terminate()
            # The first falls quiet for longer than a drain's pause, while the second is busy.
            for total, client in enumerate([first] + [second] * 14 + [first] * 14, 2):
                assert add(client, 1) == total
                time.sleep(0.1)
        assert server.process.wait(PATIENCE) == 0


def test_a_sequence_outlasts_its_front_end_and_a_drain_but_not_its_engine(tmp_path):
    with running_stand_in(tmp_path, *OPTIONS) as server:
        with server.client() as own:
            own.upload(counter(), "counter")

        def replace(package, event):
            os.kill(server.children(package)[0], signal.SIGKILL)
            wait_until(lambda: server.events(event))

        with Triton(server, "http") as client:
            add(client, 1, 1, "start")
        replace("frontend", "front end replaced")
        with Triton(server, "http") as client, Triton(server, "grpc") as streamer:
            assert add(client, 1) == 2
            replace("engine", "engine replaced")
            with pytest.raises(InferenceServerException, match=NOT_OPEN):
                add(client, 1)
            answers = queue.SimpleQueue()
            streamer.start_stream(lambda result, error: answers.put(error or result))

            def stream(**flags):
                x = tensors(streamer.api, {"input_0": np.int64([1, 0])})
                streamer.async_stream_infer("counter", x, sequence_id=1, parameters=ADD, **flags)
                return answers.get(timeout=PATIENCE).as_numpy("output_0")[0]

            assert stream(sequence_start=True) == 1
            server.process.terminate()
            wait_until(lambda: not client.is_server_ready())
            with pytest.raises(InferenceServerException, match=r"503.*shutting down"):
                add(client, 2, 1, "start")
            assert [add(client, 1), stream(), add(client, 1, 1, "end")] == [2, 3, 4]
        assert server.process.wait(PATIENCE) == 0
