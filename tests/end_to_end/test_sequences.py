"""Sequences on a real device: each has state of its own, whatever becomes of the others."""

import asyncio
import re

import pytest

from tests.support.faults import Faults
from tests.support.programs import assert_results, load_case
from tests.support.served import in_threads
from tests.support.server import running_server, wait_until
from tests.support.streams import refused
from vgfclient import AsyncClient


def case_of(name):
    return load_case("programs", name)


def check(sequence, *calls):
    for call in calls:
        assert_results(sequence.call(*call.arguments, method=call.method), call.results)


def ended(server, reason):
    return server.metric("vgf_sequences_ended_total", reason=reason)


@pytest.fixture(scope="module")
def strict(tmp_path_factory):
    """A server that has room for one sequence, so each takes the slot of the one before."""
    folder = tmp_path_factory.mktemp("strict")
    faults = Faults(folder)
    limits = "--max-sequences", 1, "--max-loaded-models", 1
    with running_server(folder, *limits, prelude=faults.prelude) as server:
        server.faults = faults
        with server.client() as client:
            client.upload(case_of("running_total").program, "total")
        yield server
        assert "Traceback" not in server.log()


@pytest.fixture
def client(strict):
    wait_until(lambda: strict.metric("vgf_sequences") == 0)
    with strict.client() as client:
        yield client


def test_methods_share_a_sequences_state_and_sequences_share_none(live_client):
    case = case_of("prefill_and_decode")
    model = live_client.upload(case.program, "chat")
    tokens, positions = case.calls[0].arguments

    def converse(number):
        for turn in range(4):
            with live_client.sequence(model) as sequence:
                if (number + turn) % 2:
                    check(sequence, *case.calls)
                else:  # it leaves other values, at positions that the case never writes
                    sequence.call((tokens + 1) % 10, positions + 5, method="prefill")

    in_threads(4, converse)


def test_the_asyncio_client_has_the_same(live):
    case = case_of("prefill_and_decode")

    async def converse(client, model):
        async with client.sequence(model) as sequence:
            for call in case.calls:
                assert_results(await sequence.call(*call.arguments, method=call.method), call.results)
        with refused("FAILED_PRECONDITION", "has ended: it was closed"):
            await sequence.call(*call.arguments, method=call.method)

    async def main():
        async with AsyncClient(live.address) as client:
            model = await client.upload(case.program)
            await asyncio.gather(*(converse(client, model) for _ in range(40)))  # more than one slab

    asyncio.run(main())


def test_it_keeps_its_version_and_state_through_a_swap_and_a_deletion(live_client):
    old, new = case_of("running_total"), case_of("swapped_state")
    first = live_client.upload(old.program, "stateful")
    with live_client.sequence("stateful") as before:
        check(before, old.calls[0])
        live_client.upload(new.program, "stateful")
        with live_client.sequence("stateful") as after:
            assert (before.model.version, after.model.version) == (1, 2)
            check(after, new.calls[0])
            check(before, old.calls[1])
            live_client.delete_model(first)
            live_client.upload(old.program, "stateful")
            with live_client.sequence("stateful") as again:
                check(again, *old.calls)
            check(before, old.calls[2])
            check(after, new.calls[1])


def test_calls_outside_it_neither_see_nor_change_its_state(client):
    first, *rest = case_of("running_total").calls
    with client.sequence("total") as sequence:
        check(sequence, first)
        assert_results(client.call("total", *first.arguments), first.results)
        assert_results([client.run("total", {"input_0": first.arguments[0]})["output_0"]], first.results)
        check(sequence, *rest)


def test_it_keeps_its_model_on_the_device_while_others_come_and_go(client):
    (first, *rest), other = case_of("running_total").calls, case_of("swapped_state")
    with client.sequence("total") as sequence:
        check(sequence, first)
        assert_results(
            client.call(client.upload(other.program), *other.calls[0].arguments), other.calls[0].results
        )
        check(sequence, *rest)


def test_the_limit_and_the_metrics_count_open_sequences(strict, client):
    calls = case_of("running_total").calls
    started, closed = strict.metric("vgf_sequences_started_total"), ended(strict, "closed")
    for _ in range(2):
        with client.sequence("total") as sequence:
            with refused("RESOURCE_EXHAUSTED", "--max-sequences"):
                client.sequence("total")
            check(sequence, *calls)
            assert strict.metric("vgf_sequences") == 1
    assert strict.metric("vgf_sequences") == 0
    assert (strict.metric("vgf_sequences_started_total"), ended(strict, "closed")) == (
        started + 2,
        closed + 2,
    )


def test_a_refused_call_leaves_it_usable_and_a_failed_one_ends_it(strict, client):
    case, failed = load_case("sequences", "three_calls"), ended(strict, "failed")
    *good, too_many = case.calls
    model = client.upload(case.program)
    with client.sequence(model) as sequence:
        for call in good:
            with refused("INVALID_ARGUMENT", r"the method is forward\(float32\[2\]\)"):
                sequence.call([1, 2, 3])
            check(sequence, call)
        with refused("INVALID_ARGUMENT", re.escape(too_many.fails)):
            sequence.call(*too_many.arguments)
        with refused("FAILED_PRECONDITION", f"ended when a call failed .*{re.escape(too_many.fails)}"):
            sequence.call(*too_many.arguments)
        assert ended(strict, "failed") == failed + 1
        with client.sequence(model) as later:
            check(later, *good)


def test_a_call_that_is_cancelled_on_the_device_leaves_nothing_for_the_next_sequence(strict, client):
    calls, cancelled = case_of("running_total").calls, ended(strict, "cancelled")

    async def cancel_a_call():
        async with AsyncClient(strict.address) as other, other.sequence("total") as sequence:
            await sequence.call(*calls[0].arguments)
            with strict.faults.during("slow-device"):
                submits = strict.faults.count("submits")
                task = asyncio.create_task(sequence.call(*calls[1].arguments))
                await asyncio.to_thread(wait_until, lambda: strict.faults.count("submits") > submits)
                task.cancel()
                await asyncio.to_thread(wait_until, lambda: ended(strict, "cancelled") == cancelled + 1)
                with refused("FAILED_PRECONDITION", "has ended: a call was interrupted"):
                    await sequence.call(*calls[2].arguments)

    asyncio.run(cancel_a_call())
    for _ in range(2):
        with client.sequence("total") as sequence:
            check(sequence, *calls)


def test_a_call_that_is_cancelled_while_it_waits_for_its_turn_ends_it(strict, client):
    calls = case_of("running_total").calls

    async def cancel_the_second_of_three():
        async with AsyncClient(strict.address) as other, other.sequence("total") as sequence:
            with strict.faults.during("slow-device"):
                first, second, third = (asyncio.create_task(sequence.call(*x.arguments)) for x in calls[:3])
                await asyncio.sleep(0)
                second.cancel()
                await asyncio.wait([second])
            assert_results(await first, calls[0].results)
            with refused("FAILED_PRECONDITION", "has ended: a call was interrupted"):
                await third
            await asyncio.to_thread(wait_until, lambda: strict.metric("vgf_sequences") == 0)

    asyncio.run(cancel_the_second_of_three())


def test_one_that_is_dropped_unclosed_gives_up_its_place(strict, client):
    calls = case_of("running_total").calls
    check(client.sequence("total"), *calls)
    wait_until(lambda: strict.metric("vgf_sequences") == 0)

    async def drop():
        async with AsyncClient(strict.address) as other:
            sequence = await other.sequence("total")
            await sequence.call(*calls[0].arguments)
            del sequence
            await asyncio.to_thread(wait_until, lambda: strict.metric("vgf_sequences") == 0)

    asyncio.run(drop())


def test_an_idle_sequence_expires_and_a_restart_keeps_programs_but_no_state(tmp_path):
    case, options = case_of("swapped_state"), ("--max-sequences", 1, "--max-sequence-idle-seconds", 0.1)
    faults = Faults(tmp_path)
    faults.set("no-expiry")  # a busy machine can pause for any time between two steps
    with running_server(tmp_path, *options, prelude=faults.prelude) as server, server.client() as client:
        model = client.upload(case.program, "kept")
        with client.sequence(model) as idle:
            check(idle, case.calls[0])
            faults.clear("no-expiry")
            wait_until(lambda: ended(server, "expired"))
            faults.set("no-expiry")
            with client.sequence(model) as later:
                check(later, case.calls[0])
            for _ in range(2):
                with refused("FAILED_PRECONDITION", "expired after 0.1 s .*--max-sequence-idle-seconds"):
                    check(idle, case.calls[1])
    with running_server(tmp_path) as server, server.client() as client:
        assert client.list_models() == [model]
        with client.sequence("kept") as sequence:
            check(sequence, *case.calls)
