"""The baseline for serving: a bare gRPC server that answers a request's bytes with a response's, unparsed."""

import asyncio
import functools
import multiprocessing
import queue
import time
from typing import Any

import grpc
import uvloop

from vgfserve.cli.bench_server import in_processes
from vgfserve.cli.latency import percentiles_ms
from vgfserve.cli.local_server import free_port

DIRECT = [("grpc.enable_http_proxy", 0)]  # a web proxy cannot reach this machine's loopback

_METHOD = "/echo/Echo"


async def stream_load(address: str, method: str, messages: list[bytes], seconds: float) -> tuple[float, set]:
    """Keep each message in flight on one stream. Returns the responses a second, and all distinct ones."""
    async with grpc.aio.insecure_channel(address, DIRECT) as channel:
        call = channel.stream_stream(method)()
        answered: asyncio.Queue[bytes] = asyncio.Queue()
        for message in messages:
            answered.put_nowait(message)

        async def write() -> None:
            while True:
                await call.write(await answered.get())

        writer = asyncio.create_task(write())
        counted_from, count, total, responses = time.perf_counter() + seconds / 5, 0, 0, set()
        while time.perf_counter() < counted_from + seconds or total < len(messages):
            responses.add(await call.read())
            answered.put_nowait(messages[total % len(messages)])
            total += 1
            count += counted_from <= time.perf_counter() < counted_from + seconds
        writer.cancel()
        call.cancel()
    return count / seconds, responses


def _serve(address: str, started: Any, reply: bytes) -> None:
    async def answer(requests: Any, context: Any) -> None:
        while await context.read() is not grpc.aio.EOF:
            await context.write(reply)

    async def serve() -> None:
        server = grpc.aio.server(options=[("grpc.max_receive_message_length", -1)])
        methods = {"Echo": grpc.stream_stream_rpc_method_handler(answer)}
        server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("echo", methods)])
        server.add_insecure_port(address)  # gRPC sets SO_REUSEPORT
        await server.start()
        started.put(None)
        await server.wait_for_termination(timeout=300)

    uvloop.run(serve())


def _round_trips(address: str, request: bytes, seconds: float) -> list[float]:
    """One request after another through gRPC's blocking API, which the blocking client is built on."""
    outgoing: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
    latencies, end = [], time.perf_counter() + seconds
    with grpc.insecure_channel(address, DIRECT) as channel:
        call = channel.stream_stream(_METHOD)(iter(outgoing.get, None))
        while (start := time.perf_counter()) < end:
            outgoing.put(request)
            next(call)
            latencies.append(time.perf_counter() - start)
        outgoing.put(None)
    return latencies


def measure_echo(
    request: bytes, reply: bytes, servers: int, clients: int, in_flight: int, seconds: float
) -> dict[str, Any]:
    """`servers` and `clients` are processes."""
    context, address = multiprocessing.get_context("spawn"), f"127.0.0.1:{free_port()}"
    started = context.Queue()
    processes = [
        context.Process(target=_serve, args=(address, started, reply), daemon=True) for _ in range(servers)
    ]
    for process in processes:
        process.start()
    try:
        for _ in processes:
            started.get(timeout=60)
        work = functools.partial(stream_load, address, _METHOD, seconds=seconds)
        results = in_processes(work, [[request] * in_flight] * clients)
        latencies = _round_trips(address, request, seconds)
    finally:
        for process in processes:
            process.kill()
            process.join()
    return {
        "processes": servers,
        "requests_per_second": round(sum(rate for rate, _ in results), 1),
        "latency_ms": percentiles_ms(latencies),
    }
