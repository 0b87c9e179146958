"""Compiles in a child process, which fills the disk cache that this process then reads.

A client's shader may crash a compiler or a driver; in the worker, that fails one request. And our own
compiler is Python, so in this process it would hold the GIL while requests wait. A CPU driver generates its
code only at the first run, so there the worker also runs the model, which fills the driver's own cache too.
"""

import logging
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from multiprocessing import Pipe, reduction
from multiprocessing.connection import Connection
from pathlib import Path
from typing import BinaryIO, NamedTuple

from vgfserve import runtime
from vgfserve.engine.model_files import ModelFiles, implementations, map_workload
from vgfserve.engine.slot import Slot
from vgfserve.errors import InvalidRequestError, LimitError, UnavailableError
from vgfserve.protocol.settings import Settings
from vgfserve.protocol.tensors import Shapes
from vgfserve.runtime import hosting
from vgfserve.store.files import Stamp

_PROGRAM = f"from {__name__} import main; main()"
_IDLE_SECONDS = 30  # a worker holds a Vulkan device of its own, so it does not stay for long


class _Order(NamedTuple):
    """The model's file follows as a descriptor, so the worker reads the very bytes that were verified."""

    device: int
    backend: str
    settings: Settings
    digest: str
    module_code: Mapping[str, bytes]
    has_shaders: bool
    build: tuple[str, int, Shapes] | None  # a method, batch size and input shapes; or none, to only check


def compile_limits(settings: Settings) -> runtime.Limits:
    return runtime.Limits(
        max_operators=settings.max_operators,
        max_device_bytes=settings.max_model_device_bytes,
        max_compile_seconds=settings.max_compile_seconds,
    )


def session_options(settings: Settings) -> runtime.SessionOptions:
    return runtime.SessionOptions(precision=settings.precision)


class CompileWorker:
    """Started on demand, and again after a crash. Thread-safe; orders take turns."""

    _connection: Connection

    def __init__(self, context: runtime.Context, settings: Settings) -> None:
        self._context = context
        self._settings = settings
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._idle_timer: threading.Timer | None = None

    def build(self, files: ModelFiles, method: str, size: int, shapes: Shapes) -> None:
        """Blocks, and raises what the compilation raised."""
        self._order(files, (method, size, shapes))

    def check_without_shapes(self, files: ModelFiles) -> None:
        self._order(files, None)

    def kill(self) -> None:
        """Fails any order under way."""
        if process := self._process:
            process.kill()

    def _order(self, files: ModelFiles, build: tuple[str, int, Shapes] | None) -> None:
        order = _Order(
            self._context.info.index,
            self._context.backend,
            self._settings,
            files.digest,
            files.module_code,
            files.has_shaders,
            build,
        )
        with self._lock:
            process = self._start()
            try:
                self._connection.send(order)
                reduction.send_handle(self._connection, files.file.fileno(), process.pid)
                error = self._connection.recv()
            except (EOFError, ConnectionError):
                raise self._explain(process.wait()) from None
            except OSError:
                self._end()  # it may have half an order, and would take the next for the rest
                raise
            finally:
                self._idle_timer = threading.Timer(_IDLE_SECONDS, self._end_if_idle)
                self._idle_timer.daemon = True
                self._idle_timer.start()
            if isinstance(error, runtime.DeviceError) and not isinstance(
                error, runtime.OutOfDeviceMemoryError
            ):
                self._end()
                raise UnavailableError(f"the process that builds models failed: {error}")
        if error:
            try:
                raise error
            finally:
                del error  # or it and this frame would keep each other, and the model's mapping

    def _start(self) -> subprocess.Popen[bytes]:
        if self._idle_timer:
            self._idle_timer.cancel()
        if self._process is None or self._process.poll() is not None:
            self._end()
            self._connection, theirs = Pipe()
            with theirs:
                self._process = subprocess.Popen(
                    [sys.executable, "-P", "-c", _PROGRAM],
                    stdin=theirs.fileno(),
                    stdout=sys.__stderr__,  # drivers and their layers print
                    start_new_session=True,  # Ctrl-C is for the server, which drains first
                )
        return self._process

    def _end_if_idle(self) -> None:
        with self._lock:
            if self._idle_timer is threading.current_thread():
                self._end()

    def _end(self) -> None:
        if self._process:
            self._process.kill()
            self._process.wait()
            self._connection.close()
            self._process = None

    def _explain(self, status: int) -> Exception:
        if status == -signal.SIGALRM:
            return LimitError(
                "building the model took longer than the limit on compile time, "
                f"{self._settings.max_compile_seconds:g} s (--max-compile-seconds)"
            )
        if status == -signal.SIGKILL:
            return LimitError("the process that builds models was killed; the server may be short of memory")
        cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        return InvalidRequestError(f"building the model crashed the compiler or the driver ({cause})")


class _Compiler:
    """The worker's side. It keeps the last model open, so its next batch size hashes no weight again."""

    def __init__(self, first: _Order) -> None:
        self._context = runtime.Context.create(first.device, first.backend, first.settings.cache_dir)
        self._last: tuple[tuple[str, Stamp, bool], runtime.CompiledExecution] | None = None
        self._release_pages: Callable[[], None] = lambda: None  # of the last model's file

    def carry_out(self, order: _Order, file: BinaryIO) -> None:
        compiled = self._open(order, file)
        try:
            if order.build is None:
                hosting.check_without_shapes(compiled)
                return
            method, size, shapes = order.build
            # Hashing reads the whole file, but the weights may then come from the disk cache.
            hosting.hash_graphs(compiled, method)
            self._release_pages()
            if self._context.info.is_cpu:
                with closing(Slot(compiled, method, size, shapes)) as slot:
                    slot.start_on_zeros()
                    slot.execution.wait()
            else:
                compiled.compile(size, dict(shapes) or None, method=method)
        finally:
            hosting.free_variants(compiled)  # the engine needs that memory next
            self._release_pages()

    def _open(self, order: _Order, file: BinaryIO) -> runtime.CompiledExecution:
        # A trial run shrinks the shaders' dispatches, but a check must see the real ones.
        is_trial = self._context.info.is_cpu and order.has_shaders and order.build is not None
        key = order.digest, Stamp.of(os.fstat(file.fileno())), is_trial
        if self._last and self._last[0] != key:
            self._last[1].close()
            self._last = None
        if self._last is None:
            workload, self._release_pages = map_workload(file)
            if is_trial:
                workload = hosting.trial_workload(workload)
            modules, limits = implementations(order.module_code), compile_limits(order.settings)
            options = session_options(order.settings)
            self._last = (
                key,
                runtime.CompiledExecution(self._context, workload, modules, limits, options=options),
            )
        return self._last[1]


def main() -> None:
    """Ends when its connection does, so it does not outlive a server that was killed."""
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")  # short of memory, kill this and not the server
    logging.disable(logging.WARNING)  # the server has already said what there is to say about the device
    connection, compiler = Connection(sys.stdin.fileno()), None
    with suppress(EOFError, ConnectionError):
        while True:
            order, failure = connection.recv(), None
            with os.fdopen(reduction.recv_handle(connection), "rb") as file:
                try:
                    compiler = compiler or _Compiler(order)
                    # The signal's default action ends the process, even inside a driver.
                    signal.setitimer(signal.ITIMER_REAL, order.settings.max_compile_seconds)
                    compiler.carry_out(order, file)
                except (runtime.WorkloadError, runtime.DeviceError, OSError, MemoryError) as error:
                    failure = error
                signal.setitimer(signal.ITIMER_REAL, 0)
            connection.send(failure)
