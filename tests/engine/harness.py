"""Drives a real engine, on a real device and store, as a front end and a supervisor would."""

import asyncio
import os
import signal
import time
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path
from threading import Event
from types import SimpleNamespace

import numpy as np

from tests.support.children import children_of
from vgfserve.engine.vulkan_engine import VulkanEngine
from vgfserve.errors import CancelledError
from vgfserve.protocol.board import Board, Tally
from vgfserve.protocol.models import RUN, ModelId
from vgfserve.protocol.requests import Layout, Request
from vgfserve.protocol.settings import GIB, Settings, Uploads
from vgfserve.protocol.tensors import Header
from vgfserve.runtime import Context
from vgfserve.signatures import check_inputs
from vgfserve.store.manifests import BoundModule, Manifest
from vgfserve.store.store import Store

PATIENCE = 60  # seconds; only a broken test waits this long

_SETTINGS = {
    "models": None,
    "uploads": Uploads.ALL,
    "cache_bytes": None,
    "poll_seconds": 1,
    "precision": "default",
    "cpus": 2,
    "front_ends": 1,
    "devices": ("auto",),
    "backend": "compute",
    "keep_gpu_awake": False,
    "strict_readiness": False,
    "strict_versions": False,
    "max_json_bytes": 1 << 20,
    "max_batch_size": 32,
    "max_loaded_models": 64,
    "max_model_bytes": GIB,
    "max_tensor_bytes": GIB,
    "max_model_device_bytes": GIB,
    "max_operators": 10_000,
    "max_queued_bytes": GIB,
    "max_streams": 100,
    "max_store_bytes": GIB,
    "max_compile_seconds": PATIENCE,
    "max_run_seconds": PATIENCE,
    "max_sequences": 256,
    "max_sequence_idle_seconds": 300,
}


async def until(condition):
    async with asyncio.timeout(PATIENCE):
        while not condition():
            await asyncio.sleep(0.002)


def spy(monkeypatch, owner, name):
    """A list that gains an item at each call of a function, which still does its work."""
    calls, function = [], getattr(owner, name)

    def counted(*arguments, **options):
        calls.append(name)
        return function(*arguments, **options)

    monkeypatch.setattr(owner, name, counted)
    return calls


@contextmanager
def stalled(monkeypatch, owner, name):
    """Threads that call a function wait until the block ends. Yields an event that is set once one has."""
    reached, released, function = Event(), Event(), getattr(owner, name)

    def slow(*arguments, **options):
        reached.set()
        released.wait()
        return function(*arguments, **options)

    monkeypatch.setattr(owner, name, slow)
    try:
        yield reached
    finally:
        released.set()


def arrays_of(result):
    assert result.error is None
    layout, arrays = result.request.layout, {}
    start = layout.input_bytes
    for name, dtype, shape in layout.results:
        arrays[name] = np.ndarray(shape, dtype, result.request.memory, start)
        start += arrays[name].nbytes
    return arrays


class Harness:
    """Also the engine's `Observer`. Make it on the event loop."""

    def __init__(self, folder, **settings):
        self.settings = Settings(store=folder / "store", cache_dir=folder / "cache", **_SETTINGS | settings)
        self.context = Context.create(backend="compute", cache_dir=self.settings.cache_dir)
        self.store = Store(self.settings.store, GIB)
        self.batches = []  # the digest and rows of each that ran
        self.losses = []
        board = Board(Board.create_memory(1, 1), 1, 1)
        (activities,), sequences = board.activities, Tally(board.sequences, 0)
        self.activity, self.building = activities
        self.engine = VulkanEngine(self.context, self.settings, self.store, self, sequences, activities)
        self.engine.deliver_to(self._receive)
        self._answers = {}
        self._methods = {}
        self._numbers = count(1)

    def batch_ran(self, model, rows, seconds):
        self.batches.append((model.digest, rows))

    def device_lost(self, reason, hung):
        """A server's engine would end here."""
        self.losses.append(SimpleNamespace(reason=reason, hung=hung, active=self.activity.read()))
        self.context.abandon()

    def _receive(self, result):
        request, answer = self._answers.pop(result.ticket)
        if not answer.cancelled():
            answer.set_result(SimpleNamespace(**result._asdict(), request=request))

    def put(self, data, **modules):
        """Stores a model and returns its digest. The engine hears nothing of it."""
        with ExitStack() as incoming:
            files = []
            for content in (data, *modules.values()):
                files.append(incoming.enter_context(self.store.reserve(len(content))))
                files[-1].write(content)
            bound = (BoundModule(name, file.digest) for name, file in zip(modules, files[1:], strict=True))
            manifest = Manifest(files[0].digest, tuple(bound))
            return self.store.commit(manifest, {file.digest: file.path for file in files}).digest

    async def add(self, data, warmup=None):
        """Stores a model that requests can then be made for. With a `warmup`, also loads it."""
        digest = self.put(data)
        described = self.engine.load(digest, warmup=warmup) if warmup else self.engine.describe(digest)
        self._methods[digest] = (await described).methods
        return digest

    def open_feedback(self, digest, feedback):
        number = next(self._numbers)
        self.engine.open_feedback(number, digest, feedback)
        return number

    async def open_sequence(self, digest):
        number = next(self._numbers)
        await self.engine.open_sequence(number, digest)
        return number

    def request(self, digest, inputs, outputs=(), **fields):
        """`inputs` are arrays by name, a tuple of them in order, or the values of the only input."""
        methods = self._methods[digest]
        method = methods.get(fields.get("method")) or methods[RUN]
        if isinstance(inputs, tuple):
            inputs = {spec.name: value for spec, value in zip(method.inputs, inputs, strict=True)}
        given = inputs if isinstance(inputs, dict) else {method.inputs[0].name: inputs}
        specs = [spec for spec in method.inputs if spec.name in given]
        arrays = {spec.name: np.asarray(given[spec.name], spec.dtype) for spec in specs}
        batch, shapes = check_inputs(arrays, specs, AssertionError)
        rows = batch or 1
        wanted = [spec for spec in method.outputs if not outputs or spec.name in outputs]
        # The tests' dynamic models keep their input's shape.
        axis, dynamic = () if batch is None else (batch,), next(iter(shapes.values()), ())
        results = tuple(
            Header(x.name, x.dtype, axis + (dynamic if -1 in x.shape else x.shape)) for x in wanted
        )
        layout = Layout(
            inputs=tuple((name, array.nbytes // rows) for name, array in arrays.items()),
            outputs=tuple(spec.name for spec in wanted),
            results=results,
            rows=rows,
            has_batch_axis=batch is not None,
            shapes=tuple(shapes.items()) if any(-1 in spec.shape for spec in specs) else (),
            input_bytes=sum(array.nbytes for array in arrays.values()),
            output_bytes=sum(result.size for result in results),
        )
        data = memoryview(
            bytearray().join([*(x.tobytes() for x in arrays.values()), bytes(layout.output_bytes)])
        )
        return Request(next(self._numbers), ModelId("", 0, digest), layout, data, time.monotonic(), **fields)

    def send(self, request):
        """A future of its `Result`'s fields, and the `request`."""
        answer = asyncio.get_running_loop().create_future()
        self._answers[request.ticket] = request, answer
        self.engine.submit(request)
        return answer

    def submit(self, digest, inputs, **options):
        return self.send(self.request(digest, inputs, **options))

    def cancel(self, request):
        """Any other result for it than its cancellation now fails the test."""

        def check(answer):
            assert answer.cancelled() or isinstance(answer.result().error, CancelledError)

        self._answers[request.ticket][1].add_done_callback(check)
        self.engine.cancel(request.ticket)

    async def values(self, answer):
        """Of a result's only output, as a list."""
        (output,) = arrays_of(await answer).values()
        return output.tolist()

    def run(self, digest, inputs, **options):
        return self.values(self.submit(digest, inputs, **options))

    async def builds_ended(self):
        """Returns once the engine has no task left, and so will build nothing unless it is asked to."""
        await until(lambda: all("vgfserve" not in _file_of(task) for task in asyncio.all_tasks()))

    def open_files(self):
        """The descriptors that this process has of stored files. A mapping keeps one."""
        targets = []
        for link in Path("/proc/self/fd").iterdir():
            with suppress(FileNotFoundError):
                targets.append(link.readlink())
        return [target for target in targets if target.is_relative_to(self.store.root)]

    async def all_freed(self):
        await until(lambda: not (self.context.memory_used or self.context.object_count or self.open_files()))
        status = await self.engine.status()
        assert not self._answers, "a request has had no result"
        assert not self.activity.read() | self.building.read()
        assert (status.cache_models, status.cache_bytes, status.queue_depth) == (0, 0, 0)

    async def close(self):
        """Fails if unloading every model leaves anything behind."""
        try:
            self.engine.drain()
            for number in range(next(self._numbers)):
                self.engine.cancel(number)
                self.engine.close_sequence(number)
            for digest in (await self.engine.status()).open_models:
                self.engine.unload(digest)
            await self.builds_ended()
            if self.losses:  # what a lost device holds is never freed, but its threads must come back
                await until(lambda: not self.open_files())
            else:
                await self.all_freed()
        finally:
            for pid in children_of(os.getpid(), "compile_worker"):  # in a server, they end with their engine
                with suppress(OSError):
                    os.killpg(pid, signal.SIGKILL)
            self.context.close()


def _file_of(task):
    return Path(task.get_coro().cr_code.co_filename).parts
