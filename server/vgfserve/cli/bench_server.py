"""Putting a running server under load."""

import asyncio
import multiprocessing
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from typing import Any, TypeVar

import uvloop

from vgfclient import AsyncClient, Outputs, Timings, VgfError

from .arrays import Array
from .display import print_facts
from .errors import CommandError
from .latency import describe_percentiles, percentiles_ms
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
        start = time.perf_counter() + self.warm_up
        async with self.remote.connect(AsyncClient) as client:
            await asyncio.gather(*(self._stream(client, start, samples) for _ in range(streams)))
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
            "Model": f"{report['model']}, batch {report['batch']}",
            "Device": report["device"],
            "Load": f"streams {report['concurrency']}, in flight on each {report['in_flight']}, "
            f"client processes {report['processes']}",
            "Throughput": f"{report['requests_per_second']:,.1f} requests/s, "
            f"{report['rows_per_second']:,.1f} rows/s",
            "Latency": describe_percentiles(report["latency_ms"]),
            "In the queue": describe_percentiles(report["queue_ms"]),
            "On the device": describe_percentiles(report["gpu_ms"]),
            "Server batch": f"{report['mean_server_batch']:g} rows on average",
            "Requests": f"{report['requests']:,} answered, {errors or 'none'} failed",
        }
    )
