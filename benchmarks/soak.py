"""Soak a server on loopback with overload, cancellations and version swaps, while its children are killed.

    python -m benchmarks.soak [--minutes 10] [--device cpu,cpu] [--front-ends 2]

Run it from the checkout, with the development packages. Killing a process would hide its leaks, so the run
has four stages, and the server is measured at rest after each:

    warm-up       nothing is killed
    calm          nothing is killed, and the whole tree must stay level
    some killed   one engine and one front end are spared, and must stay level as their peers come and go
    any killed    none is spared

The supervisor must stay level throughout. At the end it is killed too, and must leave no process behind.
The soak also fails on a wrong answer, a round that never ends, an error that no kill excuses, a counter
that falls, a model that is blamed, or anything left queued or open.
"""

import argparse
import asyncio
import ctypes
import os
import random
import signal
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import uvloop
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.processes import arena_count, descriptor_count, memory_bytes
from benchmarks.soak_clients import QUEUED_BYTES, Clients, Round
from benchmarks.soak_killer import ENGINE, FRONT_END, Killer
from tests.support.children import children_of
from tests.support.served import shader
from tests.support.server import Server, running_server, wait_until

STAGES = {"warm-up": 0.15, "calm": 0.25, "some killed": 0.2, "any killed": 0.4}  # shares of the run
GAUGES = ("vgf_streams", "vgf_queued_bytes", "vgf_queue_depth", "vgf_sequences", "vgf_device_lost")
WATCHDOG_SECONDS = 90  # a round may meet more than one hang, and each lasts 15 s
EXIT_SECONDS = 5
MAX_GROWTH = 0.05
BURST_BYTES = 2 * QUEUED_BYTES  # a front end's heap may, or may not, still hold the last flood's buffers
SPARE_DESCRIPTORS = 3  # for each process: it may have a worker or one more model, or be scanning the store
PR_SET_CHILD_SUBREAPER = 36


class Level(NamedTuple):
    memory: int
    descriptors: int
    processes: int

    @classmethod
    def of(cls, *pids: int) -> "Level":
        """Without files' pages, whose shares change with what else runs. A lone process has only its own."""
        fields = ("Pss_Anon", "Pss_Shmem") if len(pids) > 1 else ("Pss_Anon",)
        return cls(memory_bytes(pids, fields), sum(map(descriptor_count, pids)), len(pids))

    def __str__(self) -> str:
        return f"{self.memory / 1e6:.1f} MB, {self.descriptors} descriptors"


class Soak:
    def __init__(self, server: Server, clients: Clients, killer: Killer) -> None:
        self.problems: Counter[str] = Counter()
        self._server = server
        self._clients = clients
        self._killer = killer
        self._spared = {f"spared {package}": server.children(package)[0] for package in (ENGINE, FRONT_END)}
        self._levels: dict[str, dict[str, Level]] = {}  # by stage, and then by what was measured
        self._counters: dict[str, float] = {}
        self._longest_round = 0.0

    async def run(self, seconds: float) -> None:
        await asyncio.wait_for(self._clients.prepare(), WATCHDOG_SECONDS)
        for stage, share in STAGES.items():
            end = time.monotonic() + share * seconds
            async with self._clients.connected() as rounds:
                rounds.append((self._check_counters, 0.5))
                if "killed" in stage:
                    spared = frozenset(self._spared.values() if stage == "some killed" else ())
                    rounds.append((partial(self._killer.strike, spared), 0))
                outcomes = await asyncio.gather(*(self._repeat(*each, end) for each in rounds))
            if not all(outcomes):
                return
            await asyncio.to_thread(self._measure_at_rest, stage)
        self.problems.update(self._growth())

    def report(self) -> None:
        clients, killer, server = self._clients, self._killer, self._server
        excused: Counter[str] = Counter()
        for client, code, message, start, end, excuses in clients.failures:
            if killer.explains(excuses, start, end):
                excused[f"{client} {code.name}"] += 1
            else:
                self.problems[f"{client} failed with {code.name}: {message}"] += 1
        self.problems.update({f"{name} had a wrong answer": n for name, n in (+clients.wrong).items()})
        checks = {
            "the server was never overloaded": not clients.counts["refusals for overload"],
            "nothing was killed": not killer.victims,
            "the server logged a traceback": "Traceback" in server.log(),
            "a model was blamed for a kill": any((server.store / "faults").iterdir()),
        }
        self.problems.update(problem for problem, is_found in checks.items() if is_found)
        # The whole line, since only the log's end is shown afterwards.
        self.problems.update(line for line in server.log().splitlines() if " crashed (" in line)
        for title, counts in {
            "Right answers": clients.right,
            "Load": clients.counts,
            "Strikes": killer.counts,
            "Errors that a kill excuses": excused,
        }.items():
            print(f"{title}:", ", ".join(f"{count:,} {name}" for name, count in counts.most_common()))
        print(f"{killer.victims} processes were ended. The longest round took {self._longest_round:.1f} s.")

    async def _repeat(self, work: Round, pause: float, end: float) -> bool:
        """Returns whether every round came to an end."""
        while (start := time.monotonic()) < end and self._server.process.poll() is None:
            # A task is left behind if need be, since one that is stuck may ignore its cancellation too.
            task = asyncio.ensure_future(work())
            if not (await asyncio.wait([task], timeout=WATCHDOG_SECONDS))[0]:
                name = getattr(work, "func", work).__name__
                self.problems[f"a round of {name} was still waiting after {WATCHDOG_SECONDS} s"] += 1
                task.cancel()
                return False
            task.result()
            self._longest_round = max(self._longest_round, time.monotonic() - start)
            await asyncio.sleep(pause)
        assert self._server.process.poll() is None, f"the server exited with {self._server.process.poll()}"
        return True

    async def _check_counters(self) -> None:
        counters = {
            f"{sample.name}{sample.labels or ''}": sample.value
            for family in text_string_to_metric_families(await asyncio.to_thread(self._server.metrics_text))
            if family.type in ("counter", "histogram")
            for sample in family.samples
        }
        for name, before in self._counters.items():
            if name not in counters and name.startswith("vgf_version_") and "'swapped'" in name:
                continue  # a deleted version's series end
            if (now := counters.get(name, 0)) < before * (1 - 1e-9):  # sums of floats vary with their order
                self.problems[f"{name} fell from {before:g} to {now:g}"] += 1
        self._counters |= counters

    def _measure_at_rest(self, stage: str) -> None:
        server = self._server
        for gauge in GAUGES:
            wait_until(lambda gauge=gauge: server.metric(gauge) == 0, f"{gauge} to fall to 0")
        time.sleep(1)  # for the last connections to close
        front_ends = server.children(FRONT_END)
        # Compile workers come and go, and keep nothing.
        pids = [server.process.pid, *server.children(ENGINE), *front_ends]
        if arena_count(pids) > len(front_ends):
            self.problems["the arena of a front end that has ended is still mapped"] += 1
        levels = self._levels[stage] = {"supervisor": Level.of(server.process.pid), "tree": Level.of(*pids)}
        if stage != "any killed":
            assert set(self._spared.values()) <= set(pids), "a process ended that was never struck"
            levels |= {name: Level.of(pid) for name, pid in self._spared.items()}
        print(f"After {stage}:", "; ".join(f"{name} {level}" for name, level in levels.items()), flush=True)

    def _growth(self) -> Iterator[str]:
        for name, first, last in (
            *(("supervisor", "warm-up", stage) for stage in list(STAGES)[1:]),
            *((name, "warm-up", "calm") for name in ("tree", *self._spared)),
            *((name, "calm", "some killed") for name in self._spared),
        ):
            before, after = self._levels[first][name], self._levels[last][name]
            allowance = BURST_BYTES if FRONT_END in name else MAX_GROWTH * before.memory
            if (
                after.memory >= before.memory + allowance
                or after.descriptors > before.descriptors + SPARE_DESCRIPTORS * before.processes
            ):
                yield f"the {name} grew from {before} after {first} to {after} after {last}"


def survivors_of_supervisor(server: Server) -> list[str]:
    """Kills it at a bad time: there is a compile worker, and two children cannot see their links close."""
    with server.client() as client:
        client.upload(shader("y[i] = x[i];"), timeout=WATCHDOG_SECONDS)  # only a worker builds a shader
    for package in (ENGINE, FRONT_END):
        os.kill(max(server.children(package), key=children_of), signal.SIGSTOP)
    count = len(server.tree()) - 1
    server.kill()
    deadline = time.monotonic() + EXIT_SECONDS
    while (left := children_of(os.getpid())) and time.monotonic() < deadline:
        time.sleep(0.02)
    commands = [Path(f"/proc/{pid}/cmdline").read_text().replace("\0", " ")[-100:] for pid in left]
    for pid in left:
        os.kill(pid, signal.SIGKILL)
    print(f"The supervisor was killed with {count} descendants, and left {len(left)}.")
    return commands


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--device", default="auto,auto", help="one entry for each engine")
    parser.add_argument("--front-ends", type=int, default=2)
    parser.add_argument("--seed", type=int, default=random.randrange(1 << 16), help="for the killer")
    args = parser.parse_args()
    print(f"Seed {args.seed}", flush=True)
    # Orphans then become this process's children, even the workers of an engine that was killed long before.
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    options = ("--device", args.device, "--front-ends", args.front_ends, "--max-queued-bytes", QUEUED_BYTES)
    with (
        tempfile.TemporaryDirectory() as scratch,
        tempfile.NamedTemporaryFile(dir="/dev/shm", prefix="vgf-soak-") as region,
        running_server(Path(scratch), *options, "--shared-memory") as server,
    ):
        clients = Clients(server.address, Path(region.name))
        soak = Soak(server, clients, Killer(server, args.seed))
        try:
            uvloop.run(soak.run(60 * args.minutes))
        finally:
            soak.report()
        soak.problems.update(f"a process was left: {command}" for command in survivors_of_supervisor(server))
        if soak.problems:  # in here, so that the end of the server's log is shown
            sys.exit("Failed:" + "".join(f"\n  {count} x {text}" for text, count in soak.problems.items()))


if __name__ == "__main__":
    main()
