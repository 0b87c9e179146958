"""Measure continuous batching: a language model's tokens a second, for one sequence and for many at once.

    python benchmarks/sequences.py model.pte [--device gpu] [--sequences 32]

The program's `forward` takes one token and its position, and keeps a cache. Every sequence is fed the same
tokens, and each has its own length, so a batch mixes positions. The last logits of each are compared with
those that a lone sequence had there. Client processes share the machine with the server.
"""

import argparse
import asyncio
import json
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import mean
from typing import Any

import numpy as np

from vgfclient import AsyncClient, Client
from vgfserve.cli.bench_server import in_processes
from vgfserve.cli.local_server import local_server

NAME = "benchmark"
MAX_ERROR = 0.02  # relative; another batch size may sum in another order


@dataclass(frozen=True)
class Decoding:
    address: str
    calls: list[list[np.ndarray]]  # the arguments at each position
    logits: list[np.ndarray]  # and a lone sequence's first result
    seconds: float

    async def run(self, lengths: list[int]) -> list[int]:
        """One sequence after another for each length. Returns the rows of each counted token's batch."""
        batches: list[int] = []
        start = time.perf_counter() + self.seconds / 4

        async def decode(length: int) -> None:
            while time.perf_counter() < start + self.seconds:
                async with client.sequence(NAME) as sequence:
                    for arguments in self.calls[:length]:
                        results = await sequence.call(*arguments)
                        if start <= time.perf_counter() < start + self.seconds:
                            batches.append(results.timings.batch_size)
                found, wanted = results[0].astype(np.float32), self.logits[length - 1].astype(np.float32)
                if not np.square(found - wanted).sum() <= MAX_ERROR**2 * np.square(wanted).sum():
                    raise RuntimeError(f"the logits at position {length - 1} differ from a lone sequence's")

        async with AsyncClient(self.address) as client:
            await asyncio.gather(*map(decode, lengths))
        return batches

    def measure(self, sequences: int, processes: int) -> dict[str, Any]:
        lengths = [len(self.calls) - index % (len(self.calls) // 2) for index in range(sequences)]
        shares = [lengths[first::processes] for first in range(min(processes, sequences))]
        batches = [rows for share in in_processes(self.run, shares) for rows in share]
        return {
            "tokens_per_second": round(len(batches) / self.seconds),
            "mean_batch": round(mean(batches or [0]), 1),
        }


def prepare(address: str, file: Path, tokens: int, seconds: float) -> Decoding:
    with Client(address) as client:
        token, position = client.upload(file, NAME).methods["forward"].arguments
        calls = [
            [np.full(token.shape, 1 + index % 7, token.dtype), np.full(position.shape, index, position.dtype)]
            for index in range(tokens)
        ]
        with client.sequence(NAME) as sequence:
            return Decoding(address, calls, [sequence.call(*arguments)[0] for arguments in calls], seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("program", type=Path)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--sequences", type=int, default=32)
    parser.add_argument("--tokens", type=int, default=128, help="in the longest sequence")
    parser.add_argument("--processes", type=int, default=8, help="client processes")
    parser.add_argument("--seconds", type=float, default=4, help="for each measurement")
    parser.add_argument(
        "--warm-up", type=float, default=40, help="seconds of load, while batch sizes are built"
    )
    args = parser.parse_args()
    with local_server("--device", args.device, "--keep-gpu-awake") as address:
        decoding = prepare(address, args.program, args.tokens, args.seconds)
        one, warm = decoding.measure(1, 1), time.monotonic() + args.warm_up
        while time.monotonic() < warm:
            decoding.measure(args.sequences, args.processes)
        many = decoding.measure(args.sequences, args.processes)
    gain = round(many["tokens_per_second"] / one["tokens_per_second"], 1)
    print(json.dumps({"one": one, "many": many | {"sequences": args.sequences}, "gain": gain}, indent=2))


if __name__ == "__main__":
    main()
