"""Soak a server on loopback with overload, cancellations, reconnects and version swaps.

    python -m benchmarks.soak [--minutes 10] [--device cpu]

Run it from the checkout, with the development packages. It fails on a wrong answer, an unexpected error,
anything left queued or open, or 5% more resident memory at the end than after the warm-up.
"""

import argparse
import asyncio
import itertools
import random
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from pathlib import Path
from statistics import median

import grpc
import numpy as np
import tritonclient.grpc.aio as triton
import uvloop
from tritonclient.utils import InferenceServerException

from tests.support.served import adder
from tests.support.server import Server, running_server, wait_until
from vgfclient import AsyncClient, Client, Outputs, VgfError, _wire
from vgfclient._generated import workload_service_pb2 as pb

LENGTH = 4096
QUEUED_REQUESTS = 24
QUEUED_BYTES = QUEUED_REQUESTS * 2 * 4 * LENGTH  # each has an int32 input and output
FLOOD_STREAMS = 10  # each could fill the queue alone
VERSIONS = 3
WARM_UP, WINDOW = 0.2, 0.1  # shares of the run
MAX_GROWTH = 0.05


class Soak:
    """Each kind of client is a method, which does one round. Every request has an input of its own."""

    def __init__(self, server: Server, client: AsyncClient, channel: grpc.aio.Channel) -> None:
        self.counts: Counter[str] = Counter()
        self.files = [adder(value, (LENGTH,)) for value in range(1, VERSIONS + 1)]
        self._address = server.address
        self._client = client
        self._run_workload = channel.stream_stream(f"/{_wire.SERVICE}/RunWorkload")
        self._starts = itertools.count()

    def request(self) -> dict[str, np.ndarray]:
        return {"input_0": np.arange(LENGTH, dtype=np.int32) + 16 * next(self._starts)}

    def check(self, request: dict[str, np.ndarray], answer: Outputs | VgfError, *added: int) -> None:
        if isinstance(answer, VgfError):
            self.counts[answer.code.name] += 1
        else:
            difference = answer["output_0"] - request["input_0"]
            self.counts["right" if any((difference == value).all() for value in added) else "wrong"] += 1

    async def flood(self) -> None:
        """Ten times what may be queued, at once, on a new connection."""

        async def stream() -> None:
            requests = [self.request() for _ in range(QUEUED_REQUESTS)]
            sent = iter(requests)
            options = {"max_in_flight": QUEUED_REQUESTS, "timeout": 60, "return_errors": True}
            async for answer in client.stream("fixed", requests, **options):
                self.check(next(sent), answer, 1)

        async with AsyncClient(self._address) as client:
            await asyncio.gather(*(stream() for _ in range(FLOOD_STREAMS)))
        self.counts["connections"] += 1

    async def cancel(self) -> None:
        """Leaves a stream with a whole request, or half of one, unanswered; some have a hopeless deadline."""
        call = self._run_workload()
        await call.write(pb.RunWorkloadRequest(open=pb.Open(model="fixed")).SerializeToString())
        await call.read()
        request = pb.RunWorkloadRequest(more=random.random() < 0.3, timeout_us=random.randrange(2))
        await call.write(next(_wire.serialize(request, _wire.pack(self.request(), request.inputs))))
        call.cancel()
        self.counts["cancelled streams"] += 1

    async def leave_early(self) -> None:
        def first_answer_only() -> Outputs | VgfError:
            with Client(self._address) as client:
                return next(client.stream("fixed", itertools.repeat(request), return_errors=True))

        request = self.request()
        self.check(request, await asyncio.to_thread(first_answer_only), 1)
        self.counts["connections"] += 1

    async def keep_state(self) -> None:
        start = self.request()
        options = {"feedback": {"input_0": "output_0"}, "return_errors": True}
        answers = [answer async for answer in self._client.stream("fixed", [start, {}, {}, {}], **options)]
        if not isinstance(answers[0], VgfError):
            steps = [answer for answer in answers if not isinstance(answer, VgfError)]
            for count, answer in enumerate(steps, 1):
                self.check(start, answer, count)
            self.counts["stateful streams"] += 1

    async def follow_swaps(self) -> None:
        request = self.request()
        async for answer in self._client.stream("swapped", [request] * 8, return_errors=True):
            self.check(request, answer, *range(1, VERSIONS + 1))

    async def swap(self) -> None:
        self.counts["swaps"] += 1
        model = await self._client.upload(self.files[self.counts["swaps"] % VERSIONS], "swapped")
        await self._client.delete_model(f"swapped:{model.version - 1}")

    async def use_kserve(self) -> None:
        request = self.request()
        tensor = triton.InferInput("input_0", [LENGTH], "INT32").set_data_from_numpy(request["input_0"])
        async with triton.InferenceServerClient(self._address) as client:
            for timeout in (60, 0.002, 60):
                try:
                    result = await client.infer("fixed", [tensor], client_timeout=timeout)
                    self.check(request, Outputs(output_0=result.as_numpy("output_0")), 1)
                except InferenceServerException as error:
                    self.counts[error.status().removeprefix("StatusCode.")] += 1


async def soak(server: Server, seconds: float) -> tuple[Counter[str], list[tuple[float, float]]]:
    """Returns what happened, and the server's resident bytes by the share of the run that had passed."""
    start, memory = time.monotonic(), []

    async def repeat(work: Callable[[], Awaitable[None]], pause: float) -> None:
        while time.monotonic() < start + seconds:
            await work()
            await asyncio.sleep(pause)

    async def sample() -> None:
        memory.append(((time.monotonic() - start) / seconds, server.memory("VmRSS")))

    async with AsyncClient(server.address) as client, grpc.aio.insecure_channel(server.address) as channel:
        clients = Soak(server, client, channel)
        for name in ("fixed", "swapped"):
            await client.upload(clients.files[0], name)
        await asyncio.gather(
            *(repeat(clients.cancel, 0) for _ in range(8)),
            repeat(clients.flood, 1),
            repeat(clients.leave_early, 0.5),
            repeat(clients.keep_state, 0.5),
            repeat(clients.follow_swaps, 0.2),
            repeat(clients.swap, 3),
            repeat(clients.use_kserve, 0.5),
            repeat(sample, 0.5),
        )
    return clients.counts, memory


def problems_of(server: Server, counts: Counter[str], growth: float) -> list[str]:
    expected = ("OK", "CANCELLED", "DEADLINE_EXCEEDED", "RESOURCE_EXHAUSTED")
    problems = [
        f"{counts[code.name]} requests failed with {code.name}"
        for code in grpc.StatusCode
        if counts[code.name] and code.name not in expected
    ]
    checks = {
        f"{counts['wrong']} answers were wrong": counts["wrong"],
        "no answer was right": not counts["right"],
        "the server was never overloaded": not counts["RESOURCE_EXHAUSTED"],
        "the server logged a traceback": "Traceback" in server.log(),
        f"resident memory grew by {MAX_GROWTH:.0%} or more": growth >= MAX_GROWTH,
    }
    return problems + [problem for problem, found in checks.items() if found]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--device", default="auto")
    args = parser.parse_args()
    options = ("--device", args.device, "--max-queued-bytes", QUEUED_BYTES)
    with tempfile.TemporaryDirectory() as scratch, running_server(Path(scratch), *options) as server:
        counts, memory = uvloop.run(soak(server, 60 * args.minutes))
        for gauge in ("vgf_streams", "vgf_queued_bytes", "vgf_queue_depth"):
            wait_until(lambda gauge=gauge: server.metric(gauge) == 0, f"{gauge} to fall to 0")
        warm = median(size for share, size in memory if WARM_UP <= share < WARM_UP + WINDOW)
        last = median(size for share, size in memory if share >= 1 - WINDOW)
        problems = problems_of(server, counts, last / warm - 1)
    print(", ".join(f"{count:,} {name}" for name, count in counts.most_common()))
    print(
        f"Resident memory: {warm / 1e6:.1f} MB after the warm-up, {last / 1e6:.1f} MB at the end "
        f"({last / warm - 1:+.1%}), {max(size for _, size in memory) / 1e6:.1f} MB at most"
    )
    if problems:
        sys.exit("Failed: " + "; ".join(problems))


if __name__ == "__main__":
    main()
