"""Putting a running server under load."""

import asyncio
import atexit
import multiprocessing
import threading
from collections import Counter, deque
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, TypeVar

import grpc
import numpy as np
import uvloop

from vgfclient import AsyncClient, AsyncSequence, Method, Outputs, Results, VgfError

from .arrays import Array, in_order
from .bench_pace import FixedPace, Pace, Samples, judge_rate
from .errors import CommandError
from .latency import percentiles_ms
from .remote import Remote

_T = TypeVar("_T")


@dataclass(frozen=True)
class Load:
    """The same request again and again, on `streams` streams that each keep `in_flight` outstanding.

    With a `rate`, requests go when they are due, and `in_flight` is only a limit.
    """

    remote: Remote
    model: str
    inputs: Mapping[str, Array]
    push_constants: Mapping[str, bytes]
    rows: int
    streams: int
    in_flight: int
    duration: float
    warm_up: float
    method: Method | None = None  # to call, one at a time on each stream
    has_state: bool = False  # then each stream is a sequence
    rate: float | None = None  # requests a second, in all

    def measure(self, processes: int) -> dict[str, Any]:
        processes = min(processes, self.streams)
        results: list[Samples] = in_processes(partial(self._generate, processes), range(processes))
        answered = sum(samples.answered for samples in results)
        latencies = np.concatenate([x for each in results for x in (each.latencies, each.unanswered_waits)])
        timings = [timing for samples in results for timing in samples.timings]
        errors = sum((samples.errors for samples in results), Counter[str]())
        if not (timings and latencies.size):
            reason = ", ".join(errors) or "try a longer --duration"
            raise CommandError(f"no request succeeded in {self.duration:g} s: {reason}")
        return {
            "model": self.model,
            "method": self.method and self.method.name,
            "sequences": self.streams if self.has_state else 0,
            "batch": self.rows,
            "concurrency": self.streams,
            "in_flight": self.in_flight,
            "processes": processes,
            "requests": answered,
            "errors": dict(errors),
            "requests_per_second": round(answered / self.duration, 1),
            "rows_per_second": round(answered * self.rows / self.duration, 1),
            "latency_ms": percentiles_ms(latencies),
            "queue_ms": percentiles_ms([timing.queue_seconds for timing in timings]),
            "gpu_ms": percentiles_ms([timing.gpu_seconds for timing in timings]),
            "mean_server_batch": round(sum(timing.batch_size for timing in timings) / len(timings), 2),
            **({"rate": judge_rate(self.rate, results)} if self.rate else {}),
        }

    async def _generate(self, processes: int, index: int) -> Samples:
        streams = len(range(index, self.streams, processes))
        async with self.remote.connect(AsyncClient) as client:
            # Under load a server opens them slowly, and fewer would be timed than are reported.
            sequences = [
                await client.sequence(self.model) if self.has_state else None for _ in range(streams)
            ]
            pace = (
                FixedPace(self.warm_up, self.duration, self.rate * streams / self.streams, index / self.rate)
                if self.rate
                else Pace(self.warm_up, self.duration)
            )
            if self.method:
                senders = [self._calls(self.method, client, each, pace) for each in sequences]
            else:
                senders = [self._stream(client, pace) for _ in range(streams)]
            await pace.run(asyncio.gather(*senders))
        return pace.samples

    async def _stream(self, client: AsyncClient, pace: Pace) -> None:
        outstanding: deque[float] = deque()

        async def requests() -> AsyncIterator[Mapping[str, Array]]:
            while (due := await pace.next()) is not None:
                outstanding.append(due)
                yield self.inputs

        answer: Outputs | VgfError
        async for answer in client.stream(
            self.model,
            requests(),
            push_constants=self.push_constants,
            return_errors=True,
            max_in_flight=self.in_flight,
        ):
            if isinstance(answer, VgfError):
                pace.failed(outstanding.popleft(), answer.code.name)
            else:
                pace.answered(outstanding.popleft(), answer.timings)

    async def _calls(
        self, method: Method, client: AsyncClient, sequence: AsyncSequence | None, pace: Pace
    ) -> None:
        arguments = in_order(self.inputs, method.arguments)

        async def repeat(call: Callable[..., Awaitable[Results]]) -> None:
            """Until the load is over, or a call fails."""
            has_run = False
            while (due := await pace.next()) is not None:
                try:
                    results = await call(*arguments, method=method.name, push_constants=self.push_constants)
                except VgfError as error:
                    # The same arguments ran before, so the sequence has only used up its state.
                    if has_run and error.code is grpc.StatusCode.INVALID_ARGUMENT:
                        pace.put_back(due)
                    else:
                        pace.failed(due, error.code.name)
                    return
                has_run = True
                pace.answered(due, results.timings)

        while True:  # at least once, to close a sequence that gets no request
            if sequence:
                async with sequence:
                    await repeat(sequence.call)
                sequence = client.sequence(self.model)
            else:
                await repeat(partial(client.call, self.model))
            if not pace.has_more:
                return


@cache
def _own_runner() -> asyncio.Runner:
    """One loop for all loads, since gRPC reports a cancelled call's end to its loop, even a closed one."""
    runner = asyncio.Runner(loop_factory=uvloop.new_event_loop)
    atexit.register(runner.close)
    return runner


def _run_together(barrier: threading.Barrier, work: Callable[[_T], Any], argument: _T) -> Any:
    barrier.wait()
    return uvloop.run(work(argument))


def in_processes(work: Callable[[_T], Any], arguments: Sequence[_T]) -> list[Any]:
    """Run the coroutine function once for each argument, each in a process, all starting at one moment."""
    if len(arguments) == 1:
        return [_own_runner().run(work(arguments[0]))]
    context = multiprocessing.get_context("spawn")  # gRPC's threads do not survive a fork
    with context.Manager() as manager, ProcessPoolExecutor(len(arguments), context) as pool:
        barrier = manager.Barrier(len(arguments), timeout=120)
        futures = [pool.submit(_run_together, barrier, work, argument) for argument in arguments]
        return [future.result() for future in futures]
