"""What is particular to the asyncio client, against a real server."""

import asyncio
import itertools

import grpc
import pytest

from tests.support import toys
from tests.support.streams import refused
from tests.support.toys import negatives
from vgfclient import AsyncClient, VgfError


@pytest.fixture
def with_client(server):
    client = AsyncClient(server.address)  # before there is an event loop

    async def connected(scenario):
        async with client:
            return await scenario(client)

    return lambda scenario: asyncio.run(connected(scenario))


def test_the_registry_calls(with_client):
    async def scenario(client):
        model = await client.upload(toys.absolute((9,)), name="async")
        assert await client.get_model("async") == model
        assert model in await client.list_models()
        assert await client.list_broken_models() == []
        assert (await client.server_info()).backend == "compute"
        await client.delete_model(model)
        with pytest.raises(VgfError) as caught:
            await client.run("async", {})
        assert caught.value.code is grpc.StatusCode.NOT_FOUND

    with_client(scenario)


def test_tasks_get_their_own_answers_even_after_a_cancellation(with_client):
    async def scenario(client):
        await client.run("abs", negatives(1))
        abandoned = asyncio.create_task(client.run("abs", negatives(999)))
        await asyncio.sleep(0)
        abandoned.cancel()
        return await asyncio.gather(*(client.run("abs", negatives(i)) for i in range(40)))

    assert [outputs["output_0"][0] for outputs in with_client(scenario)] == list(range(40))


def test_an_asynchronous_input_may_wait_for_an_earlier_output(with_client):
    async def scenario(client):
        results = asyncio.Queue()

        async def inputs():
            yield negatives(1)
            for _ in range(5):
                yield negatives(2 * await results.get())

        async for outputs in client.stream("abs", inputs()):
            results.put_nowait(outputs["output_0"][0])
        return results.get_nowait()

    assert with_client(scenario) == 32


def test_leaving_early_leaves_no_task(with_client):
    async def scenario(client):
        for _ in range(20):
            async for _ in client.stream("abs", itertools.repeat(negatives(1))):
                break
        async with asyncio.timeout(20):
            while len(asyncio.all_tasks()) > 1:
                await asyncio.sleep(0.01)
        return await client.run("abs", negatives(3))

    assert with_client(scenario)["output_0"][0] == 3


async def open_everything(client):
    answers = client.stream("abs", itertools.repeat(negatives(1)))
    await anext(answers)
    await client.run("abs", negatives(1))
    return answers, await client.sequence("abs")


async def assert_all_refused(client, sequence, reason):
    for action in (
        client.list_models,
        lambda: client.run("abs", negatives(1)),
        lambda: client.sequence("abs"),
        lambda: anext(client.stream("abs", [])),
        lambda: sequence.call([1, 2, 3, 4]),
    ):
        with refused("FAILED_PRECONDITION", reason):
            await action()


def test_after_its_loop_has_closed_it_says_so_and_can_be_closed(server):
    client = AsyncClient(server.address)
    answers, sequence = asyncio.run(open_everything(client))

    async def later():
        await assert_all_refused(client, sequence, "an event loop that has closed")
        for close in (answers.aclose, sequence.close, client.close):
            await close()
        with refused("CANCELLED", "the client is closed"):
            await client.list_models()

    asyncio.run(later())


def test_another_threads_loop_is_refused_and_the_client_goes_on(with_client):
    async def scenario(client):
        answers, sequence = await open_everything(client)

        async def elsewhere():
            await assert_all_refused(client, sequence, "another event loop")
            for action in (lambda: anext(answers), sequence.close, client.close):
                with refused("FAILED_PRECONDITION", "another event loop"):
                    await action()

        await asyncio.to_thread(asyncio.run, elsewhere())
        assert (await client.run("abs", negatives(1)))["output_0"][0] == 1
        assert (await sequence.call([-2] * 4))[0][0] == 2

    with_client(scenario)
