"""Both clients against servers that hang, drop streams and die."""

import asyncio
import itertools
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import grpc
import pytest

from tests.support import toys
from tests.support.server import running_server
from tests.support.toys import negatives
from vgfclient import AsyncClient, Client, VgfError, _wire

RUN_WORKLOAD = f"/{_wire.SERVICE}/RunWorkload"


class FaultyProxy:
    """Relays RunWorkload to a real server, and calls `fault(context)` once a stream has given `answers`."""

    def __init__(self, channel, answers, fault):
        self.streams = 0
        self._relay, self._answers, self._fault = channel.stream_stream(RUN_WORKLOAD), answers, fault

    def __call__(self, requests, context):
        self.streams += 1
        responses = self._relay(requests)
        context.add_callback(responses.cancel)
        yield from itertools.islice(responses, 1 + self._answers)
        self._fault(context)


@contextmanager
def faulty(server, answers, fault):
    with grpc.insecure_channel(server.address) as channel, ThreadPoolExecutor(8) as threads:
        proxy, front = FaultyProxy(channel, answers, fault), grpc.server(threads)
        methods = {"RunWorkload": grpc.stream_stream_rpc_method_handler(proxy)}
        front.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(_wire.SERVICE, methods)])
        proxy.address = f"127.0.0.1:{front.add_insecure_port('127.0.0.1:0')}"
        front.start()
        try:
            yield proxy
        finally:
            front.stop(None).wait()


def drop(context):
    context.abort(grpc.StatusCode.UNAVAILABLE, "dropped")


def hang(context):
    ended = threading.Event()
    if context.add_callback(ended.set):
        ended.wait()


def blocking(address, method, count, **options):
    with Client(address) as client:
        if method == "run":
            return [client.run("abs", negatives(i), **options) for i in range(count)]
        return list(client.stream("abs", map(negatives, range(count)), **options))


def asynchronous(address, method, count, **options):
    async def scenario():
        async with AsyncClient(address) as client:
            if method == "run":
                return [await client.run("abs", negatives(i), **options) for i in range(count)]
            return [a async for a in client.stream("abs", map(negatives, range(count)), **options)]

    return asyncio.run(scenario())


both_clients = pytest.mark.parametrize("send", [blocking, asynchronous])
both_methods = pytest.mark.parametrize("method", ["run", "stream"])


@both_clients
@both_methods
@pytest.mark.parametrize("fault", [drop, lambda context: None], ids=["dropped", "ended"])
def test_streams_are_reused_and_unanswered_requests_resent(server, send, method, fault):
    with faulty(server, 10, fault) as proxy:
        answers = send(proxy.address, method, 35)
    assert [outputs["output_0"][0] for outputs in answers] == list(range(35))
    assert 4 <= proxy.streams <= 6  # an old stream may be retired early on a slow machine


@both_clients
def test_a_stateful_stream_is_not_resumed(server, send):
    with faulty(server, 2, drop) as proxy, pytest.raises(VgfError, match="state is lost") as caught:
        send(proxy.address, "stream", 5, feedback={"input_0": "output_0"})
    assert (caught.value.code, proxy.streams) == (grpc.StatusCode.UNAVAILABLE, 1)


@both_clients
@both_methods
def test_the_deadline_holds_when_the_server_hangs(server, send, method):
    with faulty(server, 0, hang) as proxy, pytest.raises(VgfError) as caught:
        send(proxy.address, method, 1, timeout=0.2)
    assert caught.value.code is grpc.StatusCode.DEADLINE_EXCEEDED


def test_no_server_is_unavailable():
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        with Client(f"127.0.0.1:{bound.getsockname()[1]}", reconnect_timeout=0.1) as client:
            for action in (client.list_models, lambda: client.run("abs", {})):
                with pytest.raises(VgfError) as caught:
                    action()
                assert caught.value.code is grpc.StatusCode.UNAVAILABLE


def test_killing_one_of_two_replicas_under_load_loses_no_request(tmp_path):
    killed, progress = threading.Event(), threading.Semaphore(0)

    def values():
        """Counts up until well after the kill."""
        yield from itertools.takewhile(lambda _: not killed.is_set(), itertools.count())
        yield from range(50)

    def check(pairs):
        for value, outputs in pairs:
            assert outputs["output_0"][0] == value
            progress.release()

    def runs():
        check((value, client.run("abs", negatives(value))) for value in values())

    def streams():
        sent = []
        answers = client.stream("abs", (sent.append(value) or negatives(value) for value in values()))
        check((sent.pop(0), outputs) for outputs in answers)
        assert sent == []

    async def async_runs():
        async with AsyncClient(addresses) as other:
            for value in values():
                check([(value, await other.run("abs", negatives(value)))])

    with ExitStack() as stack:
        store = ("--store", str(tmp_path / "store"))
        replicas = [stack.enter_context(running_server(tmp_path / name, *store)) for name in "ab"]
        addresses = [replica.address for replica in replicas]
        client = stack.enter_context(Client(addresses))
        client.upload(toys.absolute(), name="abs")
        pool = stack.enter_context(ThreadPoolExecutor(10))
        stack.callback(killed.set)
        workers = [pool.submit(work) for work in [runs] * 4 + [streams] * 4]
        workers += [pool.submit(asyncio.run, async_runs())]
        while not all(replica.metric("vgf_requests_total", model="abs", status="OK") for replica in replicas):
            assert progress.acquire(timeout=60)
        replicas[0].process.kill()
        replicas[0].process.wait()
        killed.set()
        for worker in workers:
            worker.result()
