"""Writes to a client that has gone, on a real gRPC server. The measure is malloc's count of bytes in use."""

import asyncio
import ctypes
import gc
import weakref

import grpc
import pytest
import uvloop

from vgfserve.frontend import outbox

WRITES = 2000
MESSAGE = bytes(1000)


class HeapInfo(ctypes.Structure):
    _fields_ = (("before", ctypes.c_size_t * 7), ("used", ctypes.c_size_t), ("after", ctypes.c_size_t * 2))


def heap_bytes():
    gc.collect()
    mallinfo2 = ctypes.CDLL(None).mallinfo2
    mallinfo2.restype = HeapInfo
    return mallinfo2().used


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


def test_messages_arrive_in_order():
    messages = [b"first", b"", bytes(1 << 20), b"last"]

    async def handler(context):
        for message in messages:
            await outbox.write(context, message)

    async def client(call):
        return [message async for message in call]

    assert converse(handler, client)[1] == messages


async def fail(context):
    with pytest.raises(grpc.aio.InternalError):
        await outbox.write(context, MESSAGE)


async def abandon(context):
    written, released = outbox.write(context, MESSAGE), asyncio.Event()
    written.cancel()
    weakref.finalize(written, released.set)
    del written
    await released.wait()  # gRPC allows one write at a time


@pytest.mark.parametrize("attempt", [fail, abandon])
def test_a_write_that_fails_or_is_abandoned_leaves_nothing_behind(attempt):
    async def handler(context):
        await outbox.write(context, MESSAGE)
        with pytest.raises(asyncio.CancelledError):
            await asyncio.Event().wait()
        before = heap_bytes()
        for _ in range(WRITES):
            await attempt(context)
        return (heap_bytes() - before) / WRITES

    assert converse(handler, read_one_and_leave)[0] < 32  # the smallest block that malloc gives


def test_a_write_held_back_by_flow_control_ends_when_the_client_leaves():
    is_writing = asyncio.Event()

    async def handler(context):
        await outbox.write(context, MESSAGE)
        is_writing.set()
        with pytest.raises((grpc.aio.InternalError, asyncio.CancelledError)):
            await outbox.write(context, bytes(64 << 20))
        return "ended"

    async def client(call):
        await is_writing.wait()
        await read_one_and_leave(call)

    assert converse(handler, client)[0] == "ended"
