"""Compiles in a child process, which fills the disk cache that this process then reads.

A client's shader may crash a compiler or a driver; in the worker, that fails one request. And our own
compiler is Python, so in this process it would hold the GIL while requests wait. A CPU driver generates its
code only at the first run, so there the worker also runs the model, which fills the driver's own cache too.
"""

import logging
import os
import select
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from multiprocessing import Pipe, reduction
from multiprocessing.connection import Connection
from pathlib import Path
from typing import BinaryIO, NamedTuple

from vgfserve import runtime
from vgfserve.engine.interruption import Interruption
from vgfserve.engine.model_files import ModelFiles, implementations, map_workload
from vgfserve.engine.slot import Slot
from vgfserve.errors import InvalidRequestError, LimitError, UnavailableError
from vgfserve.protocol.settings import Settings
from vgfserve.protocol.tensors import Shapes
from vgfserve.runtime import hosting
from vgfserve.signals import describe_exit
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

    @property
    def is_running(self) -> bool:
        return self._process is not None

    def build(
        self, files: ModelFiles, method: str, size: int, shapes: Shapes, interruption: Interruption
    ) -> None:
        """Blocks, and raises what the compilation raised."""
        self._order(files, (method, size, shapes), interruption)

    def check_without_shapes(self, files: ModelFiles, interruption: Interruption) -> None:
        self._order(files, None, interruption)

    def kill(self) -> None:
        """Fails any order under way. The worker leads a process group, so its glslang goes too."""
        process = self._process
        if process and process.returncode is None:  # once it is reaped, its id may be another's
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)

    def _order(
        self, files: ModelFiles, build: tuple[str, int, Shapes] | None, interruption: Interruption
    ) -> None:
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
                with interruption.killing(self.kill):
                    self._connection.send(order)
                    reduction.send_handle(self._connection, files.file.fileno(), process.pid)
                    error = self._connection.recv()
            except (EOFError, ConnectionError):
                self._end()
                interruption.check()
                raise self._explain(process.wait()) from None
            except OSError:
                self._end()  # it may have half an order, and would take the next for the rest
                raise
            finally:
                self._idle_timer = threading.Timer(_IDLE_SECONDS, self._end_if_idle)
                self._idle_timer.daemon = True
                self._idle_timer.start()
            if interruption.is_set:
                self._end()  # it may have been killed just after it answered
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
            self.kill()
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
        return InvalidRequestError(
            f"building the model crashed the compiler or the driver ({describe_exit(status)})"
        )


class CompileWorkers:
    """Lends each build a worker of its own. Thread-safe."""

    def __init__(self, context: runtime.Context, settings: Settings) -> None:
        self._context = context
        self._settings = settings
        self._lock = threading.Lock()
        self._idle: list[CompileWorker] = []  # the last to be used last, so that spare ones can end

    @contextmanager
    def borrow(self) -> Iterator[CompileWorker]:
        with self._lock:
            worker = self._idle.pop() if self._idle else CompileWorker(self._context, self._settings)
        try:
            yield worker
        finally:
            with self._lock:
                if worker.is_running:
                    self._idle.append(worker)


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


def _die_on_hangup(descriptor: int) -> None:
    """So that nothing outlives an engine that was killed, even while the main thread is inside the driver."""
    poller = select.poll()
    poller.register(descriptor, select.POLLHUP)
    poller.poll()
    os.killpg(os.getpid(), signal.SIGKILL)


def main() -> None:
    # This copy stays open to the very end, so the engine sees a hangup only once the exit status is settled.
    threading.Thread(target=_die_on_hangup, args=[os.dup(sys.stdin.fileno())], daemon=True).start()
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
