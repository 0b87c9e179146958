"""The CPUs that this process may use, and how many front ends suit them."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_CPUS_EACH = 3  # a front end's loop and gRPC's threads fill two, and engines and compilers need the rest
_MOST = 8


def usable_cpus() -> float:
    return min([len(os.sched_getaffinity(0)), *quotas(Path("/sys/fs/cgroup"), Path("/proc/self/cgroup"))])


def default_front_ends(cpus: float) -> int:
    return max(1, min(int(cpus // _CPUS_EACH), _MOST))


def quotas(root: Path, membership: Path) -> Iterator[float]:
    """In CPUs, the limit of each control group around this process that has one."""
    groups = {Path("/")}  # all that a container sees of its own
    with suppress(OSError):
        for line in membership.read_text().splitlines():
            group = Path(line.split(":", 2)[2])
            groups |= {group, *group.parents}
    for group in groups:
        for files in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):  # versions 2 and 1
            folder = (root if len(files) == 1 else root / "cpu") / group.relative_to("/")
            with suppress(OSError, ValueError):  # no limit is "max", or -1
                quota, period = map(int, " ".join((folder / file).read_text() for file in files).split())
                if quota > 0:
                    yield quota / period
