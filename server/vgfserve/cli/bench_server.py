"""Putting a running server under load."""

import asyncio
import multiprocessing
import threading
import time
from collections import Counter, deque
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

import grpc
import uvloop

from vgfclient import AsyncClient, AsyncSequence, Method, Outputs, Results, Timings, VgfError

from .arrays import Array, in_order
from .display import describe_precision, print_facts
from .errors import CommandError
from .latency import describe_percentiles, describe_subject, describe_token_time, percentiles_ms
from .remote import Remote

_T = TypeVar("_T")


@dataclass
class _Samples:
    latencies: list[float] = field(default_factory=list)
    timings: list[Timings] = field(default_factory=list)
    errors: Counter[str] = field(default_factory=Counter)


@dataclass(frozen=True)
class Load:
    """The same request again and again, on `streams` streams that each keep `in_flight` outstanding."""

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

    def measure(self, processes: int) -> dict[str, Any]:
        shares = [len(range(index, self.streams, processes)) for index in range(min(processes, self.streams))]
        results = in_processes(self._generate, shares)
        latencies = [latency for samples in results for latency in samples.latencies]
        timings = [timing for samples in results for timing in samples.timings]
        errors = sum((samples.errors for samples in results), Counter[str]())
        if not latencies:
            reason = ", ".join(errors) or "try a longer --duration"
            raise CommandError(f"no request succeeded in {self.duration:g} s: {reason}")
        return {
            "model": self.model,
            "method": self.method and self.method.name,
            "sequences": self.streams if self.has_state else 0,
            "batch": self.rows,
            "concurrency": self.streams,
            "in_flight": self.in_flight,
            "processes": len(shares),
            "requests": len(latencies),
            "errors": dict(errors),
            "requests_per_second": round(len(latencies) / self.duration, 1),
            "rows_per_second": round(len(latencies) * self.rows / self.duration, 1),
            "latency_ms": percentiles_ms(latencies),
            "queue_ms": percentiles_ms([timing.queue_seconds for timing in timings]),
            "gpu_ms": percentiles_ms([timing.gpu_seconds for timing in timings]),
            "mean_server_batch": round(sum(timing.batch_size for timing in timings) / len(timings), 2),
        }

    async def _generate(self, streams: int) -> _Samples:
        samples = _Samples()
        async with self.remote.connect(AsyncClient) as client:
            # Under load a server opens them slowly, and fewer would be timed than are reported.
            sequences = [
                await client.sequence(self.model) if self.has_state else None for _ in range(streams)
            ]
            start = time.perf_counter() + self.warm_up
            if self.method:
                senders = [self._calls(self.method, client, each, start, samples) for each in sequences]
            else:
                senders = [self._stream(client, start, samples) for _ in range(streams)]
            await asyncio.gather(*senders)
        return samples

    async def _stream(self, client: AsyncClient, start: float, samples: _Samples) -> None:
        end = start + self.duration
        sent: deque[float] = deque()

        def requests() -> Iterator[Mapping[str, Array]]:
            while (now := time.perf_counter()) < end:
                sent.append(now)
                yield self.inputs

        answer: Outputs | VgfError
        async for answer in client.stream(
            self.model,
            requests(),
            push_constants=self.push_constants,
            return_errors=True,
            max_in_flight=self.in_flight,
        ):
            now, sent_at = time.perf_counter(), sent.popleft()
            if isinstance(answer, VgfError):
                samples.errors[answer.code.name] += 1
            elif start <= now < end:
                samples.latencies.append(now - sent_at)
                samples.timings.append(answer.timings)

    async def _calls(
        self,
        method: Method,
        client: AsyncClient,
        sequence: AsyncSequence | None,
        start: float,
        samples: _Samples,
    ) -> None:
        end = start + self.duration
        arguments = in_order(self.inputs, method.arguments)

        async def repeat(call: Callable[..., Awaitable[Results]]) -> None:
            """Until the time is over, or a call fails."""
            has_run = False
            while (sent_at := time.perf_counter()) < end:
                try:
                    results = await call(*arguments, method=method.name, push_constants=self.push_constants)
                except VgfError as error:
                    # The same arguments ran before, so the sequence has only used up its state.
                    if not (has_run and error.code is grpc.StatusCode.INVALID_ARGUMENT):
                        samples.errors[error.code.name] += 1
                    return
                has_run, now = True, time.perf_counter()
                if start <= now < end:
                    samples.latencies.append(now - sent_at)
                    samples.timings.append(results.timings)

        while time.perf_counter() < end:
            if sequence:
                async with sequence:
                    await repeat(sequence.call)
                sequence = client.sequence(self.model)
            else:
                await repeat(partial(client.call, self.model))


def _run_together(barrier: threading.Barrier, work: Callable[[_T], Any], argument: _T) -> Any:
    barrier.wait()
    return uvloop.run(work(argument))


def in_processes(work: Callable[[_T], Any], arguments: Sequence[_T]) -> list[Any]:
    """Run the coroutine function once for each argument, each in a process, all starting at one moment."""
    if len(arguments) == 1:
        return [uvloop.run(work(arguments[0]))]
    context = multiprocessing.get_context("spawn")  # gRPC's threads do not survive a fork
    with context.Manager() as manager, ProcessPoolExecutor(len(arguments), context) as pool:
        barrier = manager.Barrier(len(arguments), timeout=120)
        futures = [pool.submit(_run_together, barrier, work, argument) for argument in arguments]
        return [future.result() for future in futures]


def print_server_report(report: dict[str, Any]) -> None:
    errors = ", ".join(f"{count:,} {code}" for code, count in report["errors"].items())
    print_facts(
        {
            "Model": describe_subject(report),
            "Device": report["device"],
            **describe_precision(report["precision"]),
            "Load": f"streams {report['concurrency']}, in flight on each {report['in_flight']}, "
            f"client processes {report['processes']}",
            "Throughput": f"{report['requests_per_second']:,.1f} requests/s, "
            f"{report['rows_per_second']:,.1f} rows/s",
            "Latency": describe_percentiles(report["latency_ms"]),
            **describe_token_time(report, report["latency_ms"]),
            "In the queue": describe_percentiles(report["queue_ms"]),
            "On the device": describe_percentiles(report["gpu_ms"]),
            "Server batch": f"{report['mean_server_batch']:g} rows on average",
            "Requests": f"{report['requests']:,} answered, {errors or 'none'} failed",
        }
    )
