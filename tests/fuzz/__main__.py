"""Feeds a reader damaged inputs. Each must be accepted or get a typed error, within bounded time and memory.

    python -m tests.fuzz vgf --inputs 250000 --corpus MODELS

Input number N is the same on every run with the same corpus: `--first N --inputs 1` repeats it.
"""

import argparse
import resource
import signal
import sys
import time
import traceback
from collections import Counter
from pathlib import Path
from random import Random

from .targets import TARGETS

CPU_SECONDS = 5  # for one input; processor time, so that a busy machine changes nothing
EXTRA_MEMORY = 512 << 20


class TooSlowError(BaseException):
    """Not an Exception, so that the code under test cannot take it for one of its own."""


def _expire(*_):
    raise TooSlowError


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("target", choices=TARGETS)
    parser.add_argument("--inputs", type=int, default=1000)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--corpus", type=Path, help="a folder with more .vgf files to start from")
    options = parser.parse_args()
    make_seeds, damage, typed_error = TARGETS[options.target]
    paths = sorted(options.corpus.rglob("*.vgf")) if options.corpus else []
    seeds = make_seeds([path.read_bytes() for path in paths if path.stat().st_size < 1 << 18])

    in_use = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (in_use + EXTRA_MEMORY,) * 2)
    signal.signal(signal.SIGPROF, _expire)
    outcomes, places, slowest = Counter(accepted=0, refused=0, failed=0), set(), 0.0
    for number in range(options.first, options.first + options.inputs):
        random = Random(number)
        seed, read = random.choice(seeds)
        data = damage(seed, random)
        start = time.thread_time()
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
        try:
            read(data)
            outcomes["accepted"] += 1
        except typed_error:
            outcomes["refused"] += 1
        except (Exception, TooSlowError) as error:
            outcomes["failed"] += 1
            place = traceback.extract_tb(error.__traceback__)[-1]
            if (place.filename, place.lineno) not in places:
                places.add((place.filename, place.lineno))
                print(f"input {number}:", "".join(traceback.format_exception(error, limit=-4)), flush=True)
        slowest = max(slowest, time.thread_time() - start)
    signal.setitimer(signal.ITIMER_PROF, 0)

    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
    counts = ", ".join(f"{count} {outcome}" for outcome, count in outcomes.items())
    print(f"{options.target}: {counts}; slowest {slowest * 1e3:.0f} ms; peak memory {peak} MiB")
    return bool(outcomes["failed"])


sys.exit(main())
