"""Compiles in a child process, which fills the disk cache that this process then reads.

A client's shader may crash a compiler or a driver; in the child, that fails one request. And our own
compiler is Python, so in this process it would hold the GIL while requests wait. A CPU driver generates its
code only at the first run, so there the child also runs the model, which fills the driver's own cache too.
"""

import json
import logging
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from vgfserve import runtime
from vgfserve.serving.content import Content, Shapes
from vgfserve.serving.errors import DamagedError, InvalidRequestError, LimitError, UnavailableError
from vgfserve.serving.lane import Slot
from vgfserve.serving.settings import Settings
from vgfserve.serving.store import Manifest, Store

_PROGRAM = f"from {__name__} import main; main()"
_IDLE_SECONDS = 30  # a child holds a Vulkan device of its own, so it does not stay for long


def compile_limits(settings: Settings) -> dict[str, Any]:
    return {
        "max_operators": settings.max_operators,
        "max_device_bytes": settings.max_model_device_bytes,
        "max_compile_seconds": settings.max_compile_seconds,
    }


class Child:
    """Started on demand, and again after a crash. Thread-safe; builds take turns."""

    def __init__(self, context: runtime.Context, store: Store, settings: Settings) -> None:
        self._store = store
        self._settings = settings
        self._context = {
            "device": context.info.index,
            "backend": context.backend,
            "cache_dir": str(settings.cache_dir),
        }
        self._lock = threading.Lock()
        self._process: subprocess.Popen[str] | None = None
        self._last_used = 0.0

    def build(self, content: Content, size: int, shapes: Shapes) -> None:
        """Blocks, and raises what the compilation raised."""
        job = {
            "manifest": content.manifest.encode().decode(),
            "paths": {digest: str(self._store.blobs.verified(digest)) for digest in content.manifest.blobs},
            "limits": compile_limits(self._settings),
            "batch": size,
            "shapes": shapes,
        }
        with self._lock:
            if self._process is None or self._process.poll() is not None:
                self._end()
                self._process = subprocess.Popen(
                    [sys.executable, "-P", "-c", _PROGRAM, json.dumps(self._context)],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    text=True,
                    start_new_session=True,  # Ctrl-C is for the server, which drains first
                )
            assert self._process.stdin and self._process.stdout
            with suppress(BrokenPipeError):
                print(json.dumps(job), file=self._process.stdin, flush=True)
            answer = self._process.stdout.readline()
            self._last_used = time.monotonic()
            if not answer:
                raise self._explain(self._process.wait())
            if failure := json.loads(answer):
                error: type[Exception] = getattr(runtime, failure["type"], DamagedError)
                if issubclass(error, runtime.DeviceError) and error is not runtime.OutOfDeviceMemoryError:
                    self._end()
                    raise UnavailableError(f"the process that builds models failed: {failure['message']}")
                raise error(failure["message"])

    def end_if_idle(self) -> None:
        if self._process and time.monotonic() - self._last_used > _IDLE_SECONDS and self._lock.acquire(False):
            try:
                self._end()
            finally:
                self._lock.release()

    def kill(self) -> None:
        """Fails any build under way."""
        if process := self._process:
            process.kill()

    def _end(self) -> None:
        if self._process:
            with suppress(BrokenPipeError), self._process:
                self._process.kill()
            self._process = None

    def _explain(self, status: int) -> Exception:
        if status == -signal.SIGALRM:
            return LimitError(
                "building the model took longer than the limit on compile time, "
                f"{self._settings.max_compile_seconds:g} s (--max-compile-seconds)"
            )
        cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        return InvalidRequestError(f"building the model crashed the compiler or the driver ({cause})")


def _build(context: runtime.Context, job: dict[str, Any]) -> None:
    content = Content(
        Manifest.decode(job["manifest"]), {key: Path(path) for key, path in job["paths"].items()}
    )
    limits = runtime.Limits(**job["limits"])
    workload = content.trial_workload() if context.info.is_cpu else content.workload
    with runtime.CompiledExecution(context, workload, modules=content.modules, limits=limits) as model:
        shapes = tuple((name, tuple(shape)) for name, shape in job["shapes"])
        if context.info.is_cpu:
            with closing(Slot(context, model, job["batch"], shapes)) as slot:
                slot.rehearse(job["limits"]["max_compile_seconds"])
        else:
            model.compile(job["batch"], dict(shapes) or None)


def main() -> None:
    """Ends when its input does, so it does not outlive a server that was killed."""
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")  # short of memory, kill this and not the server
    # Drivers and their layers print, so answers get a descriptor of their own.
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    logging.disable(logging.WARNING)  # the server has already said what there is to say about the device
    context = None
    for line in sys.stdin:
        job, failure = json.loads(line), None
        try:
            context = context or runtime.Context.create(**json.loads(sys.argv[1]))
            # The signal's default action ends the process, even inside a driver.
            signal.setitimer(signal.ITIMER_REAL, job["limits"]["max_compile_seconds"])
            _build(context, job)
        except (runtime.WorkloadError, runtime.DeviceError, OSError) as error:
            failure = {"type": type(error).__name__, "message": str(error)}
        signal.setitimer(signal.ITIMER_REAL, 0)
        print(json.dumps(failure), file=answers, flush=True)
