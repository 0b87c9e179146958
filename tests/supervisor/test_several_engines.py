"""Which engine gets a model, a request and a sequence."""

import os
import signal

import grpc
import pytest

from tests.support.served import add
from tests.support.server import PATIENCE, wait_until
from tests.support.stand_in import running_stand_in
from tests.support.stand_in_models import adder
from tests.support.stand_in_programs import counter
from tests.support.streams import RawStream


@pytest.fixture
def server(tmp_path):
    with running_stand_in(tmp_path, "--device", "0, 1") as server:
        yield server
        assert "Traceback" not in server.log()


@pytest.fixture
def client(server):
    with server.client(timeout=PATIENCE) as client:
        yield client


def engines_that_ran(server, model):
    return [pid for pid, digest in server.faults.recorded("runs") if digest == model.digest]


def crowd(server, model, count):
    """Has this many requests wait at once."""
    with grpc.insecure_channel(server.address) as channel, RawStream(channel, model.name) as stream:
        with server.faults.during("slow-device"):
            for x in range(count):
                stream.run([x] * 4)
            wait_until(lambda: server.metric("vgf_queue_depth") == count)
            wait_until(lambda: server.events("model spread"))
        assert [stream.answer() for _ in range(count)] == [[x + 1] * 4 for x in range(count)]


def test_models_share_the_engines_out_and_a_quiet_one_stays_where_it_is(server, client):
    models = [client.upload(adder(value)) for value in (1, 2)]
    for _ in range(10):
        assert [add(client, model) for model in models] == [1, 2]
    first, second = ({*engines_that_ran(server, model)} for model in models)
    assert len(first) == len(second) == 1
    assert first != second


def test_a_busy_model_spreads_and_its_next_version_is_warm_on_both(server, client):
    model = client.upload(adder(1), "busy")
    crowd(server, model, 10)
    before = len(engines_that_ran(server, model))
    crowd(server, model, 10)
    later = engines_that_ran(server, model)[before:]
    assert [later.count(pid) for pid in server.children("engine")] == [5, 5]

    new = client.upload(adder(2), "busy")
    assert [digest for digest, _ in server.faults.recorded("warmups")].count(new.digest) == 2


def test_sequences_spread_and_each_stays_with_its_state(server, client):
    model = client.upload(counter())
    sequences = [client.sequence(model) for _ in range(5)]
    wait_until(lambda: server.events("model spread"))
    sequences += [client.sequence(model) for _ in range(5)]
    for step in range(1, 4):
        totals = [sequence.call([index, 0], method="add")[0][0] for index, sequence in enumerate(sequences)]
        assert totals == [step * index for index in range(10)]
    ran = engines_that_ran(server, model)
    assert ran == 3 * ran[:10]
    assert [ran[:10].count(pid) for pid in server.children("engine")] == [5, 5]


def test_the_other_engine_answers_while_one_is_away(server, client):
    model = client.upload(adder(1))
    assert add(client, model) == 1
    with server.faults.during("no-device"):
        with grpc.insecure_channel(server.address) as channel, RawStream(channel, model.digest) as stream:
            with server.faults.during("slow-device"):
                stream.run([0] * 4)
                wait_until(lambda: server.faults.count("held-waits"))
                os.kill(*engines_that_ran(server, model), signal.SIGKILL)
            assert stream.answer() == [1] * 4
        assert (server.health(), server.metric("vgf_engine_up")) == ("SERVING", 1)
    wait_until(lambda: server.metric("vgf_engine_up") == 2)
