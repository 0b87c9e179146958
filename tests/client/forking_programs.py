"""Programs that fork, each run in a process of its own: `python forking_programs.py NAME ADDRESS`."""

import asyncio
import gc
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np

from vgfclient import AsyncClient, Client, VgfError

PATIENCE = 60
ADDRESS = sys.argv[2]
shared = Client(ADDRESS)


def in_child(action):
    """The child leaves as a program does, through its finalizers and the interpreter's exit."""
    if not (child := os.fork()):
        signal.alarm(PATIENCE)
        action()
        gc.collect()
        sys.exit()
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 0


def assert_refused(action, reason):
    try:
        action()
    except VgfError as error:
        found = error
    assert found.code is grpc.StatusCode.FAILED_PRECONDITION
    assert "fork" in str(found) and reason in str(found)


def request(value):
    return {"input_0": np.full(4, -value, np.int32)}


def use(value=1, client=shared):
    assert client.run("abs", request(value), timeout=PATIENCE)["output_0"][0] == value
    assert client.get_model("abs").name == "abs"
    return value


def use_new_client():
    with Client(ADDRESS) as client:
        use(client=client)


async def use_async(client):
    assert (await client.run("abs", request(2)))["output_0"][0] == 2


def use_and_close_async(client=None):
    async def scenario():
        async with client or AsyncClient(ADDRESS) as entered:
            await use_async(entered)

    asyncio.run(scenario())


def unused_clients():
    asynchronous = AsyncClient(ADDRESS)
    for action in (use, lambda: use_and_close_async(asynchronous)):
        in_child(action)
        action()


def used_client():
    for action in (use, use_new_client, use_and_close_async, shared.close, lambda: (use(), in_child(use))):
        use()
        in_child(action)
    use()


def closed_clients():
    for before in (use_new_client, use_and_close_async):
        for action in (use_new_client, use_and_close_async):
            before()
            in_child(action)


def busy_client():
    stop = threading.Event()

    def work():
        while not stop.is_set():
            use()

    use()
    with ThreadPoolExecutor(1) as thread:
        working = thread.submit(work)
        with multiprocessing.get_context("fork").Pool(2) as pool:
            assert pool.map(use, range(20)) == list(range(20))
        stop.set()
        working.result()


def open_stream_and_sequence():
    answers, sequence = shared.stream("abs", map(request, range(50))), shared.sequence("abs")
    unopened = shared.stream("abs", [request(7)])
    next(answers)

    def child():
        assert_refused(lambda: next(answers), "this stream")
        assert_refused(lambda: sequence.call([1, 2, 3, 4]), "this sequence")
        assert next(unopened)["output_0"][0] == 7
        sequence.close()
        shared.close()

    in_child(child)
    in_child(lambda: None)
    assert [outputs["output_0"][0] for outputs in answers] == list(range(1, 50))
    assert sequence.call([-5] * 4)[0][0] == 5


def open_async_client():
    client, loop = AsyncClient(ADDRESS), asyncio.new_event_loop()

    def child():
        assert_refused(lambda: asyncio.run(use_async(client)), "spawn")
        assert_refused(use_and_close_async, "spawn")
        asyncio.run(client.close())
        use()

    loop.run_until_complete(use_async(client))
    in_child(child)
    loop.run_until_complete(use_async(client))
    loop.run_until_complete(client.close())


def other_programs():
    with shared.sequence("abs") as sequence:
        subprocess.run([sys.executable, "-c", ""], check=True)
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            assert pool.map(use, [3]) == [3]
        assert sequence.call([-5] * 4)[0][0] == 5


def fork_support_off():
    in_child(use)
    use()
    in_child(lambda: assert_refused(use, "GRPC_ENABLE_FORK_SUPPORT"))
    use()


if __name__ == "__main__":
    signal.alarm(2 * PATIENCE)
    globals()[sys.argv[1]]()
    print("done")
