"""Serves the server's counts to Prometheus. docs/metrics.md lists them.

A scrape runs in a thread of its own. It has the event loop take a snapshot, and reads nothing else.
"""

import asyncio
from collections.abc import Callable, Coroutine, Iterator, Mapping
from itertools import accumulate
from typing import Any, NamedTuple
from wsgiref.simple_server import WSGIServer

from prometheus_client import CollectorRegistry, ProcessCollector, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from vgfserve import __version__
from vgfserve.protocol.engine import Device, EngineStatus, SequenceEnd
from vgfserve.protocol.statistics import Histogram, Series


class Snapshot(NamedTuple):
    live: bool
    ready: bool
    device: Device
    engine: EngineStatus
    series: Mapping[str, Series]
    busy_seconds: float
    queued_bytes: int
    streams: int
    broken_models: int


def serve_metrics(
    take_snapshot: Callable[[], Coroutine[Any, Any, Snapshot]], host: str, port: int
) -> WSGIServer:
    """Call on the event loop."""
    registry = CollectorRegistry()
    registry.register(_SnapshotCollector(take_snapshot))
    ProcessCollector(namespace="vgf", registry=registry)
    return start_http_server(port, host, registry)[0]


class _SnapshotCollector(Collector):
    def __init__(self, take_snapshot: Callable[[], Coroutine[Any, Any, Snapshot]]) -> None:
        self._take_snapshot = take_snapshot
        self._loop = asyncio.get_running_loop()

    def collect(self) -> Iterator[Metric]:
        now = asyncio.run_coroutine_threadsafe(self._take_snapshot(), self._loop).result()
        yield from _requests(now.series)
        yield from _server(now)
        yield from _sequences(now.engine)
        yield from _cache(now.engine)
        yield from _device(now)


def _requests(series: Mapping[str, Series]) -> Iterator[Metric]:
    requests = CounterMetricFamily("vgf_requests", "Requests, by outcome.", labels=["model", "status"])
    for label, counts in series.items():
        requests.add_metric([label, "OK"], counts.successes)
        for code, count in counts.failures.items():
            requests.add_metric([label, code.name], count)
    yield requests
    for name, attribute, text in (
        ("vgf_request_seconds", "total_seconds", "From a request's arrival until its answer was ready."),
        ("vgf_queue_seconds", "queue_seconds", "From a request's arrival until its batch was formed."),
        ("vgf_gpu_seconds", "gpu_seconds", "Time that a batch had the device, transfers included."),
        ("vgf_batch_size", "batch_rows", "Rows in a batch, without padding."),
    ):
        family = HistogramMetricFamily(name, text, labels=["model"])
        for label, counts in series.items():
            _add_histogram(family, [label], getattr(counts, attribute))
        yield family


def _server(now: Snapshot) -> Iterator[Metric]:
    yield _info("vgf_build_info", "The server's version.", {"version": __version__})
    yield GaugeMetricFamily("vgf_ready", "1 while the server takes requests.", int(now.ready))
    yield GaugeMetricFamily("vgf_queue_depth", "Requests waiting for the device.", now.engine.queue_depth)
    yield GaugeMetricFamily("vgf_queued_bytes", "Held for requests and answers.", now.queued_bytes)
    yield GaugeMetricFamily("vgf_streams", "Open streaming calls.", now.streams)
    yield GaugeMetricFamily("vgf_broken_models", "Names in the model folder that fail.", now.broken_models)


def _sequences(engine: EngineStatus) -> Iterator[Metric]:
    yield GaugeMetricFamily("vgf_sequences", "Open sequences.", engine.sequences_open)
    yield CounterMetricFamily("vgf_sequences_started", "Sequences opened.", engine.sequences_started)
    ended = CounterMetricFamily("vgf_sequences_ended", "Sequences that have ended.", labels=["reason"])
    for reason in SequenceEnd:
        ended.add_metric([reason.value], engine.sequences_ended.get(reason, 0))
    yield ended


def _cache(engine: EngineStatus) -> Iterator[Metric]:
    yield GaugeMetricFamily("vgf_cache_models", "Models on the device.", engine.cache_models)
    yield GaugeMetricFamily("vgf_cache_bytes", "Device memory of the cached models.", engine.cache_bytes)
    yield GaugeMetricFamily(
        "vgf_cache_limit_bytes", "Above this, idle models are evicted.", engine.cache_limit_bytes
    )
    yield CounterMetricFamily("vgf_cache_hits", "Uses of a model that was on the device.", engine.cache_hits)
    yield CounterMetricFamily("vgf_cache_misses", "Uses that had to load it.", engine.cache_misses)
    yield CounterMetricFamily("vgf_cache_evictions", "Models evicted to make room.", engine.cache_evictions)
    compiles = HistogramMetricFamily("vgf_compile_seconds", "Time to build a model for one batch size.")
    _add_histogram(compiles, [], engine.compile_seconds)
    yield compiles


def _device(now: Snapshot) -> Iterator[Metric]:
    device = now.device
    labels = {
        "name": device.name,
        "type": device.kind,
        "driver": device.driver,
        "backend": device.backend,
        "cooperative_matrix": str(device.cooperative_matrix).lower(),
    }
    yield _info("vgf_device_info", "The Vulkan device in use.", labels)
    yield GaugeMetricFamily("vgf_device_lost", "1 once it is lost or has hung.", int(not now.live))
    yield GaugeMetricFamily("vgf_device_memory_bytes", "The device's memory.", device.memory_bytes)
    yield GaugeMetricFamily(
        "vgf_device_memory_used_bytes", "Allocated by this server.", now.engine.memory_used
    )
    yield CounterMetricFamily("vgf_device_busy_seconds", "Time with a batch on the device.", now.busy_seconds)


def _add_histogram(family: HistogramMetricFamily, labels: list[str], histogram: Histogram) -> None:
    bounds = [*map(floatToGoString, histogram.bounds), "+Inf"]
    family.add_metric(labels, list(zip(bounds, accumulate(histogram.counts), strict=True)), histogram.total)


def _info(name: str, text: str, labels: Mapping[str, str]) -> Metric:
    family = GaugeMetricFamily(name, text, labels=list(labels))
    family.add_metric(list(labels.values()), 1)
    return family
