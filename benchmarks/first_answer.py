"""Measure the time and memory that a fresh server takes to give a model's first answer.

    python -m benchmarks.first_answer model.pte [--method NAME] [--device cpu]

Run it from the checkout, with the development packages. The arguments are zeros. Memory and processor
time are those of all the server's processes, compile workers included, with shared pages counted once.
"""

import argparse
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks.processes import memory_bytes, processor_seconds
from tests.support.server import running_server
from vgfclient import Client

_CACHES = "MESA_SHADER_CACHE_DIR", "__GL_SHADER_DISK_CACHE_PATH"  # the drivers' own, which must be empty too


def first_answer(client: Client, program: Path, method: str) -> float:
    start = time.monotonic()
    model = client.upload(program)
    zeros = [np.zeros(argument.shape, argument.dtype) for argument in model.methods[method].arguments]
    client.call(model, *zeros, method=method)
    return time.monotonic() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("program", type=Path)
    parser.add_argument("--method", default="forward")
    parser.add_argument("--device", default="auto")
    args = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as scratch,
        running_server(
            Path(scratch), "--device", args.device, environment=dict.fromkeys(_CACHES, scratch)
        ) as server,
        server.client(timeout=600) as client,
        ThreadPoolExecutor(1) as thread,
    ):
        idle = peak = memory_bytes(server.tree())
        processor = processor_seconds(server.tree())
        seconds = thread.submit(first_answer, client, args.program, args.method)
        while not seconds.done():
            peak = max(peak, memory_bytes(server.tree()))
            time.sleep(0.1)  # a reading walks the page tables, which takes time from the server
        peak = max(peak, memory_bytes(server.tree()))
        processor = processor_seconds(server.tree()) - processor
        size, added = args.program.stat().st_size, peak - idle
        print(
            f"{size / 1e6:.0f} MB: {seconds.result():.2f} s from upload to first answer, "
            f"{processor:.1f} s of processor time, "
            f"and {added / 1e6:.0f} MB more memory at the peak ({added / size:.2f} times the file)"
        )


if __name__ == "__main__":
    main()
