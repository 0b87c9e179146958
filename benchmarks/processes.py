"""What a server's processes use, by the kernel's own accounts."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path


def memory_bytes(pids: Iterable[int], fields: Iterable[str] = ("Pss",)) -> int:
    """Proportional sizes: a page is divided among those that map it, so that a sum counts it once."""
    total = 0
    for pid in pids:
        with suppress(FileNotFoundError, ProcessLookupError):  # it has just ended
            sizes = dict(re.findall(r"(\w+): +(\d+) kB", Path(f"/proc/{pid}/smaps_rollup").read_text()))
            total += 1024 * sum(int(sizes[field]) for field in fields)
    return total


def processor_seconds(pids: Iterable[int]) -> float:
    """With that of the children that each has waited for, such as compile workers that have finished."""
    ticks = 0
    for pid in pids:
        with suppress(FileNotFoundError, ProcessLookupError):
            ticks += sum(map(int, Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:15]))
    return ticks / os.sysconf("SC_CLK_TCK")


def descriptor_count(pid: int) -> int:
    return len(list(Path(f"/proc/{pid}/fd").iterdir()))


def arena_count(pids: Iterable[int]) -> int:
    """How many different arenas they map."""
    lines = [line for pid in pids for line in Path(f"/proc/{pid}/maps").read_text().splitlines()]
    return len({line.split()[4] for line in lines if "memfd:vgf-arena" in line})
