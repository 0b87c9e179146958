"""Both ways to write a call's messages, on a real gRPC server.

To try another release of grpcio, add it to `outbox.KNOWN_RELEASES` and run this file on it.
"""

import asyncio
import gc
import weakref

import grpc
import numpy as np
import pytest
import uvloop

from tests.frontend.routes import ROUTES
from tests.support.children import in_children
from tests.support.heap import heap_bytes
from tests.support.server import wait_until
from tests.support.stand_in import running_stand_in
from tests.support.stand_in_models import adder
from vgfserve.frontend import outbox

WRITES = 2000
MESSAGE = bytes(1000)

known_release = pytest.mark.skipif(
    outbox.write is not outbox.write_by_hand, reason="this release of grpcio is written to by public calls"
)
both_writers = pytest.mark.parametrize(
    "write", [outbox.write_with_public_calls, pytest.param(outbox.write_by_hand, marks=known_release)]
)


def used_bytes():
    gc.collect()
    return heap_bytes()


def converse(handler, client):
    """Runs one call, and returns what each side returned."""

    async def run():
        handlers = asyncio.Queue()

        async def handle(_requests, context):
            task = asyncio.create_task(handler(context))
            handlers.put_nowait(task)
            await task

        server = grpc.aio.server()
        methods = {"Call": grpc.stream_stream_rpc_method_handler(handle)}
        server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("Test", methods)])
        port = server.add_insecure_port("127.0.0.1:0")
        await server.start()
        try:
            async with asyncio.timeout(60), grpc.aio.insecure_channel(f"127.0.0.1:{port}") as channel:
                received = await client(channel.stream_stream("/Test/Call")())
                return await (await handlers.get()), received
        finally:
            await server.stop(0)

    return uvloop.run(run())


async def read_one_and_leave(call):
    await call.read()
    call.cancel()


def after_the_client_has_left(action):
    """Returns what `action` does, in a call that has had one message."""
    is_written = asyncio.Event()

    async def handler(context):
        await context.write(MESSAGE)
        is_written.set()
        with pytest.raises(asyncio.CancelledError):
            await asyncio.Event().wait()
        return await action(context)

    async def client(call):
        await is_written.wait()
        await read_one_and_leave(call)

    return converse(handler, client)[0]


@both_writers
def test_messages_arrive_in_order(write):
    messages = [b"first", b"", bytes(1 << 20), b"last"]

    async def handler(context):
        for message in messages:
            await write(context, message)

    async def client(call):
        return [message async for message in call]

    assert converse(handler, client)[1] == messages


async def fail(context, write):
    with pytest.raises(grpc.aio.InternalError):
        await write(context, MESSAGE)


async def abandon(context, write):
    written, released = write(context, MESSAGE), asyncio.Event()
    written.cancel()
    weakref.finalize(written, released.set)
    del written
    await released.wait()  # gRPC allows one write at a time


@known_release
@pytest.mark.parametrize("attempt", [fail, abandon])
def test_a_write_that_fails_or_is_abandoned_leaves_nothing_behind(attempt):
    async def bytes_left_by_each(context):
        before = used_bytes()
        for _ in range(WRITES):
            await attempt(context, outbox.write_by_hand)
        return (used_bytes() - before) / WRITES

    assert after_the_client_has_left(bytes_left_by_each) < 32  # the smallest block that malloc gives


@both_writers
def test_a_write_held_back_by_flow_control_ends_when_the_client_leaves(write):
    is_writing = asyncio.Event()

    async def handler(context):
        await write(context, MESSAGE)
        is_writing.set()
        with pytest.raises((grpc.aio.InternalError, asyncio.CancelledError)):
            await write(context, bytes(64 << 20))
        return "ended"

    async def client(call):
        await is_writing.wait()
        await read_one_and_leave(call)

    assert converse(handler, client)[0] == "ended"


@both_writers
def test_a_write_that_its_caller_abandons_still_arrives(write):
    async def handler(context):
        write(context, MESSAGE).cancel()
        return await context.read()

    async def client(call):
        message = await call.read()
        await call.write(b"received")
        await call.code()
        return message

    assert converse(handler, client) == (b"received", MESSAGE)


@both_writers
def test_a_write_to_a_client_that_has_gone_fails_and_an_abandoned_one_logs_nothing(write, caplog):
    async def attempt(context):
        await fail(context, write)
        await abandon(context, write)
        gc.collect()  # asyncio reports an unseen error as its future is freed

    after_the_client_has_left(attempt)
    assert caplog.messages == []


@pytest.mark.parametrize(
    ("release", "is_known"),
    [
        ("1.81.0", True),
        ("1.86.1", True),
        ("1.80.1", False),
        ("1.810.0", False),
        ("2.0.0", False),
        ("", False),
    ],
)
def test_only_a_known_release_is_driven_by_hand(release, is_known):
    assert outbox.writer_for(release) is (
        outbox.write_by_hand if is_known else outbox.write_with_public_calls
    )


UNKNOWN_RELEASE = """
import grpc
grpc.__version__ = "2.0.0"
from vgfserve.frontend import outbox
assert outbox.write is outbox.write_with_public_calls
"""


def test_a_server_works_on_an_unknown_release(tmp_path):
    x = np.arange(1 << 19, dtype=np.int32)  # more than one message holds
    with (
        running_stand_in(tmp_path, prelude=in_children("frontend", UNKNOWN_RELEASE)) as server,
        server.client() as client,
        grpc.insecure_channel(server.address) as channel,
    ):
        client.upload(adder(1, (-1,)), name="plus1")
        answers = client.stream("plus1", ({"input_0": x + step} for step in range(20)))
        assert [np.array_equal(y["output_0"], x + step + 1) for step, y in enumerate(answers)] == [True] * 20
        for route in ROUTES:
            route(channel, "plus1", x).cancel()
            with route(channel, "plus1", [1, 2]) as call:
                assert call.outcome() == [2, 3]
        wait_until(lambda: server.metric("vgf_queued_bytes") == server.metric("vgf_streams") == 0)
        assert "Traceback" not in server.log()
