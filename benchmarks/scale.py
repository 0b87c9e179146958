"""Measure how uploading and loading grow with a model's size.

    python -m benchmarks.scale [--device cpu]

Run it from the checkout, with the development packages. A fresh server takes each model: one of ResNet-18's
size, one ten times as deep, and one with ten times the weights in each layer. Meanwhile a client checks
its health. It fails on a wrong answer, or if processor time or memory grows much faster than the file.
"""

import argparse
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.processes import memory_bytes, processor_seconds
from tests.support.server import running_server
from tests.support.tosa import Graph, convert

LAYERS, CHANNELS = 20, 768
MODELS = {"usual": (LAYERS, CHANNELS), "deep": (10 * LAYERS, CHANNELS), "wide": (LAYERS, 2432)}
MAX_EXCESS = 1.2  # over growth in proportion to the file


class Cost(NamedTuple):
    file_bytes: int
    seconds: float  # from the start of the upload to the first answer
    processor_seconds: float  # of all the server's processes; other work on the machine changes it less
    memory_bytes: int  # the highest sample of their sum, above where it started
    slowest_health_seconds: float


def network(layers: int, channels: int) -> tuple[bytes, np.ndarray, np.ndarray]:
    """A chain of int8 convolutions, an input, and its answer. Widths vary, so that few kernels are alike."""
    generator, graph = np.random.default_rng(0), Graph()
    x = expected = generator.integers(-128, 128, (1, 2, 2, channels), np.int8)
    y, zero = graph.input(x.shape, "i8"), graph.constant([0], "i8")
    window = {"pad": [0] * 4, "stride": [1, 1], "dilation": [1, 1], "acc_type": "i32"}
    for width in channels + 16 * generator.integers(-8, 9, layers):
        weights = generator.integers(-127, 128, (width, 1, 1, y.shape[-1]), np.int8)
        bias = generator.integers(-127, 128, width, np.int32)
        operands = [y, graph.constant(weights), graph.constant(bias), zero, zero]
        sums = graph.op("conv2d", operands, ((1, 2, 2, width), "i32"), **window)
        y = graph.op("cast", [sums], (sums.shape, "i8"))
        expected = (expected.astype(np.int32) @ weights[:, 0, 0].T + bias).astype(np.int8)
    return convert(graph.mlir(y)), x, expected


def measure(layers: int, channels: int, device: str) -> Cost:
    file, x, expected = network(layers, channels)
    with (
        tempfile.TemporaryDirectory() as scratch,
        running_server(
            Path(scratch), "--device", device, environment={"MESA_SHADER_CACHE_DIR": scratch}
        ) as server,
        server.client() as client,
        ThreadPoolExecutor(1) as thread,
    ):
        idle = peak = memory_bytes(server.tree())
        processor = processor_seconds(server.tree())
        start, slowest = time.monotonic(), 0.0
        answer = thread.submit(lambda: (client.run(client.upload(file), {"input_0": x}), time.monotonic()))
        while not answer.done():
            asked = time.monotonic()
            server.health()
            slowest = max(slowest, time.monotonic() - asked)
            peak = max(peak, memory_bytes(server.tree()))
            time.sleep(0.05)
        outputs, end = answer.result()
        np.testing.assert_array_equal(outputs["output_0"], expected)
        peak = max(peak, memory_bytes(server.tree()))
        processor = processor_seconds(server.tree()) - processor
        return Cost(len(file), end - start, processor, peak - idle, slowest)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--device", default="auto")
    device = parser.parse_args().device
    costs, excessive = {}, []
    for name, size in MODELS.items():
        cost = costs[name] = measure(*size, device)
        file, seconds, processor, memory, _ = np.divide(cost, costs["usual"])
        print(
            f"{name:<6}{cost.file_bytes / 1e6:4.0f} MB ({file:.1f}x): {cost.seconds:.1f} s ({seconds:.1f}x), "
            f"{cost.processor_seconds:.1f} s of processor time ({processor:.1f}x), "
            f"{cost.memory_bytes / 1e6:.0f} MB of memory ({memory:.1f}x); "
            f"health answered within {cost.slowest_health_seconds * 1000:.0f} ms",
            flush=True,
        )
        if max(processor, memory) > MAX_EXCESS * file:
            excessive.append(name)
    if excessive:
        sys.exit("Failed: the cost grew faster than the file for " + " and ".join(excessive))


if __name__ == "__main__":
    main()
