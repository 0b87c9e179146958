"""The server's counts as Prometheus takes them. docs/metrics.md lists them.

A scrape runs in a thread of its own. It has the event loop take a snapshot, and reads nothing else.
"""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import reduce
from itertools import accumulate
from operator import add
from typing import NamedTuple

from prometheus_client import ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from vgfserve import __version__
from vgfserve.errors import Code
from vgfserve.protocol.counts import Histogram, Usage
from vgfserve.protocol.engine import Device, EngineStatus, SequenceEnd
from vgfserve.supervisor.statistics import UNKNOWN
from vgfserve.supervisor.version_series import VersionSeries

_SUMMED = ("cpu_seconds", "resident_memory_bytes", "virtual_memory_bytes", "open_fds")


class EngineSnapshot(NamedTuple):
    status: EngineStatus  # its counters include those of the engines before it
    is_running: bool
    is_lost: bool
    busy_seconds: float
    restarts: int


class Snapshot(NamedTuple):
    ready: bool
    devices: frozenset[Device]  # none until all have been opened. Two engines may share one
    engines: Sequence[EngineSnapshot]
    front_ends: int
    front_end_restarts: int
    children: Sequence[int]  # process ids
    series: Mapping[str, Usage]
    versions: Sequence[VersionSeries]
    waiting_for_engines: int
    queued_bytes: int
    streams: int
    broken_models: int
    has_source_problem: bool
    has_credentials_problem: bool


class SnapshotCollector(Collector):
    def __init__(self, take_snapshot: Callable[[], Snapshot]) -> None:
        self._take_snapshot = take_snapshot
        self._cpu_seconds = 0.0

    def collect(self) -> Iterator[Metric]:
        now = self._take_snapshot()
        status = reduce(add, (engine.status for engine in now.engines))
        yield from _requests(now.series)
        yield from _versions(now.versions, status)
        yield from _server(now, status)
        yield from _sequences(status)
        yield from _cache(status)
        yield from _devices(now.devices, now.engines, status)
        yield from _engines(now.engines)
        for family in _processes(now.children):
            if family.type == "counter":  # a child that ends during the scrape is counted nowhere
                self._cpu_seconds = max(self._cpu_seconds, family.samples[0].value)
                family.samples[0] = family.samples[0]._replace(value=self._cpu_seconds)
            yield family


def _requests(series: Mapping[str, Usage]) -> Iterator[Metric]:
    requests = CounterMetricFamily("vgf_requests", "Requests, by outcome.", labels=["model", "status"])
    for label, counts in series.items():
        _add_outcomes(requests, [label], counts)
    yield requests
    refused = CounterMetricFamily("vgf_refused_calls", "Calls refused for their token.", labels=["status"])
    for code in (Code.UNAUTHENTICATED, Code.PERMISSION_DENIED):
        refused.add_metric([code.name], series[UNKNOWN].refusals[code])
    yield refused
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


def _versions(versions: Sequence[VersionSeries], status: EngineStatus) -> Iterator[Metric]:
    by = ["model", "version"]
    states = GaugeMetricFamily("vgf_version_state", "1 for each state of a version.", labels=[*by, "state"])
    requests = CounterMetricFamily("vgf_version_requests", "Requests, by outcome.", labels=[*by, "status"])
    seconds = HistogramMetricFamily(
        "vgf_version_request_seconds", "From arrival until the answer.", labels=by
    )
    queued = CounterMetricFamily("vgf_version_queue_seconds", "The part of that spent waiting.", labels=by)
    gpu = CounterMetricFamily("vgf_version_gpu_seconds", "Time that its batches had the device.", labels=by)
    rows = CounterMetricFamily("vgf_version_rows", "Rows of successful requests.", labels=by)
    batches = CounterMetricFamily("vgf_version_batches", "Batches that ran.", labels=by)
    depth = GaugeMetricFamily("vgf_version_queue_depth", "Requests waiting for the device.", labels=by)
    memory = GaugeMetricFamily("vgf_version_device_bytes", "Its memory on the devices.", labels=by)
    for each in versions:
        labels = [each.name, str(each.number or "")]
        for state in each.states:
            states.add_metric([*labels, state], 1)
        if usage := each.usage:
            _add_outcomes(requests, labels, usage)
            _add_histogram(seconds, labels, usage.total_seconds)
            queued.add_metric(labels, usage.queue_seconds.total)
            gpu.add_metric(labels, usage.gpu_seconds.total)
            rows.add_metric(labels, usage.rows)
            batches.add_metric(labels, usage.batches.total())
        if each.digest:
            depth.add_metric(labels, status.model_queue_depths[each.digest])
            memory.add_metric(labels, status.model_bytes[each.digest])
    yield from (states, requests, seconds, queued, gpu, rows, batches, depth, memory)


def _server(now: Snapshot, status: EngineStatus) -> Iterator[Metric]:
    yield _info("vgf_build_info", "The server's version.", [{"version": __version__}])
    yield GaugeMetricFamily("vgf_ready", "1 while the server takes requests.", int(now.ready))
    yield GaugeMetricFamily(
        "vgf_queue_depth", "Requests waiting for the device.", status.queue_depth + now.waiting_for_engines
    )
    yield GaugeMetricFamily("vgf_queued_bytes", "Held for requests and answers.", now.queued_bytes)
    yield GaugeMetricFamily("vgf_streams", "Open streaming calls.", now.streams)
    yield GaugeMetricFamily("vgf_broken_models", "Names in the model folder that fail.", now.broken_models)
    yield GaugeMetricFamily(
        "vgf_model_source_problem", "1 while --models cannot be followed.", int(now.has_source_problem)
    )
    yield GaugeMetricFamily(
        "vgf_credentials_problem", "1 while their files cannot be reloaded.", int(now.has_credentials_problem)
    )
    yield GaugeMetricFamily("vgf_front_ends", "Front ends that are running.", now.front_ends)
    yield CounterMetricFamily("vgf_front_end_restarts", "Front ends replaced.", now.front_end_restarts)


def _sequences(engine: EngineStatus) -> Iterator[Metric]:
    yield GaugeMetricFamily("vgf_sequences", "Open sequences.", engine.sequences_open)
    yield CounterMetricFamily("vgf_sequences_started", "Sequences opened.", engine.sequences_started)
    ended = CounterMetricFamily("vgf_sequences_ended", "Sequences that have ended.", labels=["reason"])
    for reason in SequenceEnd:
        ended.add_metric([reason.value], engine.sequences_ended[reason])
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


def _devices(
    devices: frozenset[Device], engines: Sequence[EngineSnapshot], status: EngineStatus
) -> Iterator[Metric]:
    labels = [
        {
            "name": device.name,
            "type": device.kind,
            "driver": device.driver,
            "backend": device.backend,
            "cooperative_matrix": str(device.cooperative_matrix).lower(),
        }
        for device in devices
    ]
    yield _info("vgf_device_info", "Each kind of Vulkan device in use.", labels)
    is_lost = any(engine.is_lost for engine in engines)
    yield GaugeMetricFamily("vgf_device_lost", "1 while an engine is being replaced.", int(is_lost))
    memory_bytes = sum(device.memory_bytes for device in devices)
    yield GaugeMetricFamily("vgf_device_memory_bytes", "The devices' memory.", memory_bytes)
    yield GaugeMetricFamily("vgf_device_memory_used_bytes", "Allocated by this server.", status.memory_used)
    busy_seconds = sum(engine.busy_seconds for engine in engines) / len(engines)
    yield CounterMetricFamily(
        "vgf_device_busy_seconds", "The mean time with a batch on a device.", busy_seconds
    )


def _engines(engines: Sequence[EngineSnapshot]) -> Iterator[Metric]:
    up = GaugeMetricFamily("vgf_engine_up", "0 while it starts or is being replaced.", labels=["engine"])
    busy = CounterMetricFamily(
        "vgf_engine_busy_seconds", "Time with a batch on its device.", labels=["engine"]
    )
    restarts = CounterMetricFamily("vgf_engine_restarts", "Times that it was replaced.", labels=["engine"])
    for index, engine in enumerate(engines):
        up.add_metric([str(index)], int(engine.is_running and not engine.is_lost))
        busy.add_metric([str(index)], engine.busy_seconds)
        restarts.add_metric([str(index)], engine.restarts)
    yield from (up, busy, restarts)


def _processes(children: Sequence[int]) -> Iterator[Metric]:
    """The standard ones, for the whole tree. The start time and the limit on files are the supervisor's."""

    def read(pid: int) -> dict[str, Metric]:
        collector = ProcessCollector("vgf", lambda: pid, registry=None)
        return {family.name.removeprefix("vgf_process_"): family for family in collector.collect()}

    times = os.times()
    ended = {"cpu_seconds": times.children_user + times.children_system}
    others = [read(pid) for pid in children]
    for name, family in read(os.getpid()).items():
        if name in _SUMMED:
            more = ended.get(name, 0) + sum(other[name].samples[0].value for other in others if name in other)
            family.samples[0] = family.samples[0]._replace(value=family.samples[0].value + more)
        yield family


def _add_outcomes(family: CounterMetricFamily, labels: list[str], usage: Usage) -> None:
    family.add_metric([*labels, "OK"], usage.successes)
    for code, count in usage.failures.items():
        family.add_metric([*labels, code.name], count)


def _add_histogram(family: HistogramMetricFamily, labels: list[str], histogram: Histogram) -> None:
    bounds = [*map(floatToGoString, histogram.bounds), "+Inf"]
    family.add_metric(labels, list(zip(bounds, accumulate(histogram.counts), strict=True)), histogram.total)


def _info(name: str, text: str, labels: Sequence[Mapping[str, str]]) -> Metric:
    family = GaugeMetricFamily(name, text)
    for pairs in {tuple(each.items()) for each in labels}:
        family.add_sample(name, dict(pairs), 1)
    return family
