"""A private server in a child process, for the demo and the benchmarks."""

import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from .errors import CommandError

_START_SECONDS = 120
_STOP_SECONDS = 10


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def _wait_until_listening(process: subprocess.Popen[bytes], port: int, log: Path) -> None:
    give_up = time.monotonic() + _START_SECONDS
    while process.poll() is None and time.monotonic() < give_up:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.02)
    reason = log.read_text(errors="replace").strip().rpartition("error: ")[2]
    raise CommandError(f"the server did not start: {reason}")


@contextmanager
def local_server(*options: str, environment: Mapping[str, str] | None = None) -> Iterator[str]:
    """Yields its address. It has an empty store and cache, and ignores the user's VGF_SERVE_* settings."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("VGF_SERVE_")}
    port = free_port()
    address = f"127.0.0.1:{port}"
    with tempfile.TemporaryDirectory() as scratch:
        command = [sys.executable, "-P", "-m", "vgfserve.cli", "serve", "--listen", address]
        command += ["--metrics-listen", "127.0.0.1:0", "--store", f"{scratch}/store"]
        command += ["--cache-dir", f"{scratch}/cache", *options]
        log = Path(scratch, "log")
        with log.open("wb") as output:
            process = subprocess.Popen(
                command, stdout=output, stderr=output, env={**inherited, **(environment or {})}
            )
        try:
            _wait_until_listening(process, port, log)
            yield address
        finally:
            process.terminate()
            try:
                process.wait(_STOP_SECONDS)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()
