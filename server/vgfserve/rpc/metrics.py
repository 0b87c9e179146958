"""Serves the service's counts to Prometheus. docs/metrics.md lists them.

A scrape runs in a thread of its own, so it copies each collection before reading it.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import accumulate
from wsgiref.simple_server import WSGIServer

from prometheus_client import CollectorRegistry, ProcessCollector, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from vgfserve import __version__
from vgfserve.rpc.status import code_of
from vgfserve.serving import Service
from vgfserve.serving.metrics import Histogram, Series


def serve_metrics(service: Service, host: str, port: int) -> WSGIServer:
    registry = CollectorRegistry()
    registry.register(_ServiceCollector(service))
    ProcessCollector(namespace="vgf", registry=registry)
    return start_http_server(port, host, registry)[0]


class _ServiceCollector(Collector):
    def __init__(self, service: Service) -> None:
        self._service = service

    def collect(self) -> Iterator[Metric]:
        yield from self._requests()
        yield from self._server()
        yield from self._device()

    def _requests(self) -> Iterator[Metric]:
        series = dict(self._service.metrics.series)
        requests = CounterMetricFamily("vgf_requests", "Requests, by outcome.", labels=["model", "status"])
        for label, counts in series.items():
            for status, count in _statuses(counts).items():
                requests.add_metric([label, status], count)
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

    def _server(self) -> Iterator[Metric]:
        service = self._service
        metrics, cache = service.metrics, service.scheduler.cache
        entries = list(cache.entries.values())
        depth = sum(len(lane.queue) for entry in entries for lane in list(entry.lanes.values()))
        yield _info("vgf_build_info", "The server's version.", {"version": __version__})
        yield GaugeMetricFamily("vgf_ready", "1 while the server takes requests.", int(service.ready))
        yield GaugeMetricFamily("vgf_queue_depth", "Requests waiting for the device.", depth)
        yield GaugeMetricFamily(
            "vgf_queued_bytes", "Held for requests and answers.", service.scheduler.quota.used
        )
        yield GaugeMetricFamily("vgf_streams", "Open streaming calls.", service.stream_count)
        yield GaugeMetricFamily(
            "vgf_broken_models", "Names in the model folder that fail.", len(service.problems)
        )
        yield GaugeMetricFamily("vgf_cache_models", "Models on the device.", len(entries))
        yield GaugeMetricFamily("vgf_cache_bytes", "Device memory of the cached models.", cache.bytes)
        yield GaugeMetricFamily("vgf_cache_limit_bytes", "Above this, idle models are evicted.", cache.limit)
        yield CounterMetricFamily(
            "vgf_cache_hits", "Uses of a model that was on the device.", metrics.cache_hits
        )
        yield CounterMetricFamily("vgf_cache_misses", "Uses that had to load it.", metrics.cache_misses)
        yield CounterMetricFamily(
            "vgf_cache_evictions", "Models evicted to make room.", metrics.cache_evictions
        )
        compiles = HistogramMetricFamily("vgf_compile_seconds", "Time to build a model for one batch size.")
        _add_histogram(compiles, [], metrics.compile_seconds)
        yield compiles

    def _device(self) -> Iterator[Metric]:
        context = self._service.context
        device = context.info
        labels = {
            "name": device.name,
            "type": device.kind,
            "driver": device.driver,
            "backend": context.backend,
            "cooperative_matrix": str(device.cooperative_matrix).lower(),
        }
        yield _info("vgf_device_info", "The Vulkan device in use.", labels)
        yield GaugeMetricFamily(
            "vgf_device_lost", "1 once it is lost or has hung.", int(not self._service.live)
        )
        yield GaugeMetricFamily("vgf_device_memory_bytes", "The device's memory.", device.memory_bytes)
        yield GaugeMetricFamily(
            "vgf_device_memory_used_bytes", "Allocated by this server.", context.memory_used
        )
        busy = self._service.metrics.busy_seconds
        yield CounterMetricFamily("vgf_device_busy_seconds", "Time with a batch on the device.", busy)


def _statuses(series: Series) -> Counter[str]:
    statuses = Counter(OK=series.successes)
    for kind, count in dict(series.failures).items():
        statuses[code_of(kind).name] += count
    return statuses


def _add_histogram(family: HistogramMetricFamily, labels: list[str], histogram: Histogram) -> None:
    bounds = [*map(floatToGoString, histogram.bounds), "+Inf"]
    family.add_metric(
        labels, list(zip(bounds, accumulate(list(histogram.counts)), strict=True)), histogram.total
    )


def _info(name: str, text: str, labels: Mapping[str, str]) -> Metric:
    family = GaugeMetricFamily(name, text, labels=list(labels))
    family.add_metric(list(labels.values()), 1)
    return family
