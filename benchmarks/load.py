"""Measure serving over loopback gRPC on one case folder.

    python benchmarks/load.py CASE [--device gpu] [--json results.json]

The case must have a VGF; cases.py describes it. This starts its own servers, checks the outputs on every
route before timing it, and takes about a minute. Client processes share the machine with the server.
"""

import argparse
import json
import os
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.shared_memory import SharedMemory
from pathlib import Path
from typing import Any

import grpc
import numpy as np
import uvloop
from cases import Case
from echo import DIRECT, measure_echo, stream_load

from vgfclient import Client, Model
from vgfserve.cli.bench_engine import measure_engine
from vgfserve.cli.bench_server import Load
from vgfserve.cli.latency import percentiles_ms
from vgfserve.cli.local_server import free_port, local_server
from vgfserve.cli.remote import Remote
from vgfserve.engine.clocks import hold_clocks
from vgfserve.frontend.kserve._generated import inference_pb2 as kserve
from vgfserve.frontend.kserve.tensors import DATATYPES
from vgfserve.runtime import Context
from vgfserve.supervisor.cpus import default_front_ends, usable_cpus

NAME = "benchmark"
KSERVE = "/inference.GRPCInferenceService"


def first_answer(client: Client, case: Case) -> tuple[Model, float]:
    start = time.perf_counter()
    model = client.upload(case.file, NAME)
    outputs = client.run(model, case.inputs)
    seconds = time.perf_counter() - start
    case.check(outputs)
    return model, round(seconds, 3)


def settle(client: Client, case: Case, metrics_address: str, quiet_seconds: float) -> float:
    """Send batches until the server stops building further batch sizes. Returns how long it built for."""
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    start = changed = time.perf_counter()
    builds = None
    while time.perf_counter() < changed + quiet_seconds:
        client.run(NAME, case.batch(4))
        with direct.open(f"http://{metrics_address}/metrics") as response:
            count = [line for line in response if line.startswith(b"vgf_compile_seconds_count")]
        if count != builds:
            builds, changed = count, time.perf_counter()
        time.sleep(0.05)
    return round(changed - start, 1)


def one_client(client: Client, case: Case, seconds: float) -> dict[str, Any]:
    """The blocking client, one `run` after another."""
    latencies, timings = [], []
    counted_from = time.perf_counter() + seconds / 5
    while (start := time.perf_counter()) < counted_from + seconds or not latencies:
        outputs = client.run(NAME, case.inputs)
        if start >= counted_from:
            latencies.append(time.perf_counter() - start)
            timings.append(outputs.timings)
    case.check(outputs)
    return {
        "latency_ms": percentiles_ms(latencies),
        "in_server_ms": percentiles_ms([timing.total_seconds for timing in timings]),
        "queue_ms": percentiles_ms([timing.queue_seconds for timing in timings]),
        "gpu_ms": percentiles_ms([timing.gpu_seconds for timing in timings]),
    }


def place(tensors: Any, arrays: dict[str, np.ndarray], region: str, offset: int) -> dict[str, int]:
    """Add a tensor for each array, laid out in the region from `offset`. Returns where each starts."""
    offsets = {}
    for name, array in arrays.items():
        parameters = tensors.add(name=name).parameters
        parameters["shared_memory_region"].string_param = region
        parameters["shared_memory_offset"].int64_param = offsets[name] = offset
        parameters["shared_memory_byte_size"].int64_param = array.nbytes
        offset += array.nbytes
    return offsets


@contextmanager
def registered_memory(address: str, size: int) -> Iterator[SharedMemory]:
    memory = SharedMemory(create=True, size=size)
    try:
        with grpc.insecure_channel(address, DIRECT) as channel:
            request = kserve.SystemSharedMemoryRegisterRequest(
                name=memory.name, key=memory.name, byte_size=size
            )
            channel.unary_unary(f"{KSERVE}/SystemSharedMemoryRegister")(request.SerializeToString())
        yield memory
    finally:
        memory.close()
        memory.unlink()


def shared_memory(address: str, case: Case, rows: int, in_flight: int, seconds: float) -> dict[str, Any]:
    """KServe streaming, each request in flight with its own part of the region. Inputs are written once."""
    inputs = case.batch(rows)
    outputs = {name: np.stack([array] * rows) for name, array in case.expected.items()}
    input_bytes, output_bytes = (sum(a.nbytes for a in side.values()) for side in (inputs, outputs))
    with registered_memory(address, (input_bytes + output_bytes) * in_flight) as memory:
        messages, results = [], []
        for start in range(0, memory.size, input_bytes + output_bytes):
            request = kserve.ModelInferRequest(model_name=NAME)
            offsets = place(request.inputs, inputs, memory.name, start)
            for tensor, array in zip(request.inputs, inputs.values(), strict=True):
                tensor.datatype, tensor.shape[:] = DATATYPES[array.dtype], array.shape
                np.ndarray(array.shape, array.dtype, memory.buf, offsets[tensor.name])[...] = array
            results.append(place(request.outputs, outputs, memory.name, start + input_bytes))
            messages.append(request.SerializeToString())
        rate, responses = uvloop.run(stream_load(address, f"{KSERVE}/ModelStreamInfer", messages, seconds))
        for response in map(kserve.ModelStreamInferResponse.FromString, responses):
            if response.error_message:
                raise RuntimeError(response.error_message)
        written = bytes(memory.buf)
    for offsets in results:
        case.check(
            {name: np.ndarray(a.shape, a.dtype, written, offsets[name]) for name, a in outputs.items()}
        )
    return {"batch": rows, "in_flight": in_flight, "rows_per_second": round(rate * rows, 1)}


def measure(
    folder: Path,
    device: str = "auto",
    seconds: float = 3,
    processes: int = 8,
    in_flight: int = 8,
    rows: int = 16,
    precision: str = "default",
    front_ends: int | None = None,
) -> dict[str, Any]:
    """Every serving figure, as JSON data."""
    case = Case.load(folder)
    if case.method:
        raise SystemExit(f"error: serving is measured on a VGF, and {folder} has a program")
    front_ends = front_ends or default_front_ends(usable_cpus())
    report: dict[str, Any] = {
        "case": folder.name,
        "cores": len(os.sched_getaffinity(0)),
        "front_ends": front_ends,
    }
    with tempfile.TemporaryDirectory() as scratch:
        metrics = f"127.0.0.1:{free_port()}"
        options = ["--device", device, "--cache-dir", f"{scratch}/cache", "--shared-memory"]
        options += ["--precision", precision, "--front-ends", str(front_ends)]
        # Drivers keep shader caches of their own, which would make the cold start a warm one.
        cold = {"__GL_SHADER_DISK_CACHE_PATH": scratch, "MESA_SHADER_CACHE_DIR": scratch}

        def load(inputs: dict[str, np.ndarray], batch: int, depth: int) -> dict[str, Any]:
            case.check(client.run(NAME, inputs))
            plan = Load(Remote(address), NAME, inputs, {}, batch, processes, depth, seconds, seconds / 3)
            return plan.measure(processes)

        with (
            local_server(
                *options, "--metrics-listen", metrics, "--keep-gpu-awake", environment=cold
            ) as address,
            Client(address) as client,
        ):
            report["device"] = client.server_info().device.name
            report["first_answer_cold_seconds"] = first_answer(client, case)[1]
            report["batch_sizes_ready_seconds"] = settle(client, case, metrics, seconds)
            report["one_client"] = one_client(client, case, seconds)
            report["streaming"] = load(case.inputs, 1, in_flight)
            report["client_batches"] = load(case.batch(rows), rows, 2)
            report["shared_memory"] = shared_memory(address, case, 2 * rows, in_flight, seconds)
        with local_server(*options, environment=cold) as address, Client(address) as client:
            report["first_answer_warm_seconds"] = first_answer(client, case)[1]
            one_client(client, case, 2 * seconds)  # a GPU takes some seconds to slow down
            report["one_client_not_kept_awake"] = one_client(client, case, seconds)
        with Context.create(device.partition(",")[0], cache_dir=f"{scratch}/cache") as context:
            hold_clocks(context.info.uuid)
            timed = measure_engine(
                context,
                case.file,
                case.input_files,
                {},
                {},
                batch=1,
                duration=1,
                profile=False,
                precision=precision,
            )
    report["engine_ms"] = timed["engine_ms"]
    request, reply = (bytes(sum(a.nbytes for a in side.values())) for side in (case.inputs, case.expected))
    report["echo"] = measure_echo(request, reply, front_ends, processes, in_flight, seconds)
    return report


def summary(report: dict[str, Any]) -> str:
    median, engine = report["one_client"]["latency_ms"]["p50"], report["engine_ms"]["p50"]
    streaming, ceiling = (report[key]["requests_per_second"] for key in ("streaming", "echo"))
    batches, shared = report["client_batches"], report["shared_memory"]
    cold, warm = report["first_answer_cold_seconds"], report["first_answer_warm_seconds"]
    lines = {
        "One client, median": f"{median:.3f} ms, {median - engine:.3f} ms over the engine's {engine:.3f} ms",
        "Without --keep-gpu-awake": f"{report['one_client_not_kept_awake']['latency_ms']['p50']:.3f} ms",
        "An echo server's round trip": f"{report['echo']['latency_ms']['p50']:.3f} ms",
        f"{report['streaming']['processes']} streaming processes": f"{streaming:,.0f} requests/s, "
        f"{streaming / ceiling:.0%} of an echo server's {ceiling:,.0f}",
        f"Client batches of {batches['batch']}": f"{batches['rows_per_second']:,.0f} rows/s",
        f"Shared memory, batches of {shared['batch']}": f"{shared['rows_per_second']:,.0f} rows/s",
        "Upload to first answer": f"{cold:.2f} s cold, {warm:.2f} s with a warm disk cache",
    }
    heading = (
        f"{report['case']} on {report['device']}, {report['cores']} cores, {report['front_ends']} front ends"
    )
    return "\n".join([heading, *(f"  {label:<32}{value}" for label, value in lines.items())])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("case", type=Path)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--seconds", type=float, default=3, help="for each measurement")
    parser.add_argument("--processes", type=int, default=8, help="client processes")
    parser.add_argument("--in-flight", type=int, default=8, help="requests outstanding on each stream")
    parser.add_argument("--rows", type=int, default=16, help="in a client batch; twice that in shared memory")
    parser.add_argument(
        "--front-ends", type=int, help="and as many echo processes; by default, the server's choice"
    )
    parser.add_argument("--json", type=Path, help="write every figure here")
    args = parser.parse_args()
    report = measure(
        args.case,
        args.device,
        args.seconds,
        args.processes,
        args.in_flight,
        args.rows,
        front_ends=args.front_ends,
    )
    if args.json:
        args.json.write_text(json.dumps(report, indent=2))
    print(summary(report))


if __name__ == "__main__":
    main()
