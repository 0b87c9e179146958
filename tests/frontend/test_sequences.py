"""Sequences, from both clients. tests/engine has the engine's side: slots, the limit and the idle timeout."""

import asyncio
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.server import PATIENCE, wait_until
from tests.support.stand_in import running_stand_in
from tests.support.stand_in_programs import counter
from tests.support.streams import refused
from vgfclient import AsyncClient, InlineModel

COUNTER = InlineModel(counter())


@pytest.fixture
def client(stand_in, stand_in_client):
    yield stand_in_client
    wait_until(lambda: stand_in.metric("vgf_sequences") == 0, "every sequence to be freed")


def add(sequence, amount, **options):
    return sequence.call([amount, 0], method="add", **options)[0][0]


def assert_ended(sequence, reason):
    for _ in range(2):
        with refused("FAILED_PRECONDITION", f"the sequence has ended: .*{reason}"):
            add(sequence, 1)


def test_each_sequence_has_state_of_its_own_which_its_methods_share(stand_in, client):
    started = stand_in.metric("vgf_sequences_started_total")
    closed = stand_in.metric("vgf_sequences_ended_total", reason="closed")
    model = client.upload(counter(100))
    with client.sequence(model) as first, client.sequence(model) as second:
        assert [add(first, 1), add(second, 10), add(first, 1)] == [101, 110, 102]
        assert first.call(0, method="pick") == (102,)
        assert first.call(method="clear") == ()
        assert [add(first, 1), add(second, 10)] == [1, 120]
        assert stand_in.metric("vgf_sequences") == 2
    assert_ended(first, "it was closed")
    assert stand_in.metric("vgf_sequences_started_total") == started + 2
    assert stand_in.metric("vgf_sequences_ended_total", reason="closed") == closed + 2


def test_a_call_that_is_refused_leaves_it_usable(client):
    with client.sequence(COUNTER) as sequence:
        assert add(sequence, 1) == 1
        for arguments, method, fault in [
            ([[1, 2, 3]], "add", r"add\(int64\[2\]\) -> \(int64\[2\]\)"),
            ([[[1, 2]]], "add", "a sequence takes no batch axis"),
            ([[0.5, 2]], "add", "cannot hold 0.5"),
            ([], "forward", "no method 'forward'"),
        ]:
            with refused("INVALID_ARGUMENT", fault):
                sequence.call(*arguments, method=method)
        assert add(sequence, 1) == 2


def test_a_call_that_fails_as_it_runs_ends_it(client):
    with client.sequence(COUNTER) as sequence:
        with refused("INVALID_ARGUMENT", "out of range"):
            sequence.call(2, method="pick")
        assert_ended(sequence, "failed")


def test_an_expired_sequence_says_so_and_lets_go_of_its_deleted_model(stand_in, client):
    with client.sequence(model := client.upload(counter(7), "expiring")) as sequence:
        loaded = stand_in.metric("vgf_cache_models")
        client.delete_model(model)
        assert add(sequence, 1) == 8
        with stand_in.faults.during("expire"):
            assert stand_in.metric("vgf_sequences_ended_total", reason="expired") == 1
        assert_ended(sequence, "expired")
        wait_until(lambda: stand_in.metric("vgf_cache_models") < loaded)


def test_a_timeout_ends_it(stand_in, client):
    with client.sequence(COUNTER) as sequence:
        with stand_in.faults.during("slow-device"), refused("DEADLINE_EXCEEDED", "its state is lost"):
            add(sequence, 1, timeout=0.05)
        assert_ended(sequence, "deadline")


def test_it_keeps_the_version_that_it_began_with(client):
    old = client.upload(counter(1000), "swapped")
    with client.sequence("swapped") as sequence:
        client.upload(counter(2000), "swapped")
        assert (add(sequence, 1), sequence.model) == (1001, old)
        with client.sequence("swapped") as later:
            assert add(later, 1) == 2001


def test_threads_take_turns(client):
    with client.sequence(COUNTER) as sequence, ThreadPoolExecutor(4) as threads:
        assert sorted(threads.map(lambda _: add(sequence, 1), range(40))) == list(range(1, 41))


def test_it_is_freed_when_it_is_dropped_or_its_client_closes_or_dies(stand_in, client):
    model = client.upload(counter())
    assert add(client.sequence(model), 1) == 1
    with stand_in.client() as other:
        sequence = other.sequence(model)
    with refused("CANCELLED", "the client is closed"):
        add(sequence, 1)
    code = (
        f"import os, vgfclient; s = vgfclient.Client({stand_in.address!r}).sequence('{model}'); os._exit(0)"
    )
    subprocess.run([sys.executable, "-c", code], check=True, timeout=PATIENCE)
    wait_until(lambda: stand_in.metric("vgf_sequences") == 0)


def test_the_asyncio_client_has_the_same(stand_in, client):
    async def scenario():
        async with AsyncClient(stand_in.address) as client:
            assert await client.call(COUNTER, 0, method="pick") == (0,)
            async with client.sequence(COUNTER) as sequence:
                totals = await asyncio.gather(*(sequence.call([1, 0], method="add") for _ in range(3)))
                assert [total[0] for (total,) in totals] == [1, 2, 3]
            with refused("FAILED_PRECONDITION", "it was closed"):
                await sequence.call(method="clear")

            sequence = await client.sequence(COUNTER)
            with stand_in.faults.during("slow-device"), pytest.raises(TimeoutError):
                await asyncio.wait_for(sequence.call(method="clear"), 0.05)
            with refused("FAILED_PRECONDITION", "a call was interrupted"):
                await sequence.call(method="clear")
            await sequence.close()

    asyncio.run(scenario())


def test_a_closed_sequence_has_left_the_limit_and_a_broken_one_is_never_restarted(tmp_path):
    with running_stand_in(tmp_path, "--max-sequences", 1) as server, server.client() as client:
        model = client.upload(counter(), "limited")
        for _ in range(20):
            client.sequence(model).close()
        sequence = client.sequence(model)
        with refused("RESOURCE_EXHAUSTED", "--max-sequences"):
            client.sequence(model)
        assert server.metric("vgf_requests_total", model="limited", status="RESOURCE_EXHAUSTED") == 1
        assert add(sequence, 1) == 1
        server.kill()
        with running_stand_in(tmp_path, "--listen", server.address):
            assert client.call(model, 0, method="pick") == (0,)
            with refused("UNAVAILABLE", "its state is lost"):
                add(sequence, 1)
            assert_ended(sequence, "")


def test_a_drain_lets_a_busy_sequence_go_on_and_does_not_wait_for_an_idle_one(tmp_path):
    with running_stand_in(tmp_path, "--drain-seconds", 10 * PATIENCE) as server, server.client() as client:
        busy, idle = client.sequence(COUNTER), client.sequence(COUNTER)
        with ThreadPoolExecutor(1) as thread:
            with server.faults.during("slow-device"):
                totals = thread.submit(lambda: [add(busy, 1) for _ in range(5)])
                wait_until(lambda: server.faults.count("held-waits"))
                server.process.terminate()
                wait_until(lambda: server.metric("vgf_sequences") == 1, "the idle sequence to end")
            assert totals.result() == [1, 2, 3, 4, 5]
        assert server.process.wait(PATIENCE) == 0
        with refused("UNAVAILABLE", "shutting down.*its state is lost"):
            add(idle, 1)
