"""Builds in the child process."""

import asyncio
import errno
import os
import pickle
import re
import signal
import subprocess
import sys
from contextlib import suppress
from dataclasses import replace
from multiprocessing import reduction
from pathlib import Path

import pytest

from tests.engine.harness import PATIENCE, spy, until
from tests.engine.models import doubler, shader
from tests.support.served import adder
from tests.support.workloads import reversing_code
from vgfserve import errors
from vgfserve.compiler import compile as compiling
from vgfserve.engine import build_turns, compile_worker
from vgfserve.engine.builder import Builder
from vgfserve.errors import InternalError, LimitError, PreconditionError
from vgfserve.protocol.engine import Warmup
from vgfserve.store.references import Reference
from vgfserve.vgf import VgfBuilder


def reverser():
    """It has a shader, so it is built in the worker first."""
    builder = VgfBuilder()
    x, y = builder.input("x", "int32", [4]), builder.output("y", "int32", [4])
    builder.shader("reverse", reversing_code(4), inputs=[x], outputs=[y], dispatch=[1])
    return builder.to_bytes()


@pytest.mark.parametrize(
    ("number", "error", "words"),
    [
        (errno.EMFILE, LimitError, "run out of a resource"),
        (errno.ENOSPC, LimitError, "disk is full"),
        (errno.EACCES, PreconditionError, "may not read or write"),
        (errno.EIO, InternalError, "OSError"),
    ],
)
async def test_an_os_error_in_the_worker_keeps_its_meaning(harness, monkeypatch, number, error, words):
    fault = f"import mmap\ndef fail(*_, **__): raise OSError({number}, 'planted')\nmmap.mmap = fail\nmain()"
    monkeypatch.setattr(compile_worker, "_PROGRAM", f"from {compile_worker.__name__} import main\n{fault}")
    monkeypatch.setattr(errors.log, "disabled", True)  # pytest would keep the traceback, and so the file
    model = harness.put(reverser())
    with pytest.raises(error, match=words):
        await harness.engine.load(model, warmup=Warmup())
    assert (await harness.engine.status()).open_models == {model}, "it is not taken for damaged"


async def test_an_order_that_was_half_sent_does_not_spoil_the_next(harness, monkeypatch):
    def send_handle(*_):
        raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))

    model = await harness.add(reverser())
    with monkeypatch.context() as patch:
        patch.setattr(reduction, "send_handle", send_handle)
        assert isinstance((await harness.submit(model, [1, 2, 3, 4])).error, LimitError)
    assert await harness.run(model, [1, 2, 3, 4]) == [4, 3, 2, 1]


async def test_the_worker_builds_a_model_whose_stored_file_has_been_deleted(harness, engine, monkeypatch):
    orders = spy(monkeypatch, compile_worker.CompileWorker, "build")
    model = await harness.add(reverser())
    await engine.load(model)
    harness.store.delete(Reference(digest=model))
    assert not harness.store.blobs.path(model).exists()
    assert await harness.run(model, [1, 2, 3, 4]) == [4, 3, 2, 1]
    assert len(orders) == 1


async def test_the_worker_reads_a_model_once_for_all_its_builds(harness, monkeypatch, tmp_path):
    note = f"open({str(tmp_path / 'reads')!r}, 'a').write('x')"
    counting = f"real = worker.map_workload; worker.map_workload = lambda file: {note} and real(file)"
    program = f"import {compile_worker.__name__} as worker; {counting}; worker.main()"
    monkeypatch.setattr(compile_worker, "_PROGRAM", program)
    monkeypatch.setattr(Builder, "_reaches_driver", lambda *_: True)
    orders = spy(monkeypatch, compile_worker.CompileWorker, "build")
    model = await harness.add(doubler(), Warmup())
    for length in (1, 2, 3):
        assert await harness.run(model, [1] * length) == [2] * length
    assert await harness.run(await harness.add(reverser()), [1, 2, 3, 4]) == [4, 3, 2, 1]
    assert (len(orders), (tmp_path / "reads").read_text()) == (4, "xx")


async def test_no_process_keeps_a_built_models_file_resident(harness, monkeypatch):
    def resident_kilobytes(process):
        mapping = rf"{re.escape(str(harness.store.blobs.path(model)))}\n(?:.*\n)*?Rss: *(\d+)"
        return re.findall(mapping, Path(f"/proc/{process}/smaps").read_text())

    monkeypatch.setattr(Builder, "_reaches_driver", lambda *_: True)
    model = await harness.add(adder(1, shape=(4096,)), Warmup())
    assert await harness.run(model, [1] * 4096) == [2] * 4096
    await harness.builds_ended()
    assert resident_kilobytes("self") == ["0"]
    assert resident_kilobytes(harness.engine._builder._workers._idle[-1]._process.pid) == ["0"]


async def test_the_worker_compiles_at_the_servers_precision(start, monkeypatch):
    monkeypatch.setattr(Builder, "_reaches_driver", lambda *_: True)
    compiled_here, harness = spy(monkeypatch, compiling, "_compile"), start(precision="strict")
    assert await harness.run(await harness.add(doubler()), [1, 2]) == [2, 4]
    assert not compiled_here, "the worker's program is the one that the engine looks for"


@pytest.fixture
def stalled_processes(tmp_path, monkeypatch):
    """glslang never ends. An async function gives its id and its worker's, once it has started."""
    noted = tmp_path / "processes"
    (tmp_path / "glslang").write_text(f"#!/bin/sh\necho $$ $PPID > {noted}\nexec sleep 100\n")
    (tmp_path / "glslang").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")

    async def started():
        await until(lambda: noted.exists() and noted.read_text())
        return noted.read_text().split()

    return started


def have_ended(processes):
    for process in processes:
        with suppress(FileNotFoundError, ProcessLookupError):
            if "zombie" not in Path(f"/proc/{process}/status").read_text():
                return False
    return True


async def test_a_stalled_worker_holds_up_no_shader_and_dies_with_its_glslang_to_give_way(
    harness, monkeypatch, stalled_processes, no_collector
):
    loading = asyncio.create_task(harness.engine.load(harness.put(shader("")), warmup=Warmup()))
    processes = await stalled_processes()
    assert await harness.run(await harness.add(reverser()), [1, 2, 3, 4]) == [4, 3, 2, 1]
    loading.cancel()
    assert not have_ended(processes)
    monkeypatch.setattr(build_turns, "BUILDS_AT_ONCE", 1)
    await harness.add(doubler(), Warmup())
    await until(lambda: have_ended(processes))


async def test_glslang_ends_with_its_worker(harness, stalled_processes):
    answer = harness.submit(await harness.add(shader("")), [0] * 4)
    processes = await stalled_processes()
    os.kill(int(processes[1]), signal.SIGALRM)  # as its time limit does
    await until(lambda: have_ended(processes))
    assert isinstance((await answer).error, LimitError)


ENGINE = """
import pickle, signal, sys
from vgfserve.engine.compile_worker import CompileWorker
from vgfserve.engine.interruption import Interruption
from vgfserve.engine.model_files import ModelFiles
from vgfserve.runtime import Context
from vgfserve.store.store import Store

signal.signal(signal.SIGTERM, signal.SIG_IGN)
settings, digest = pickle.loads(bytes.fromhex(sys.argv[1]))
files = ModelFiles(Store(settings.store, settings.max_store_bytes), digest)
CompileWorker(Context.create(backend="compute"), settings).build(files, "", 1, (), Interruption())
"""


async def test_no_process_outlives_an_engine_that_is_killed_during_a_build(harness, stalled_processes):
    settings = replace(harness.settings, max_compile_seconds=10 * PATIENCE)
    order = pickle.dumps((settings, harness.put(shader("")))).hex()
    with subprocess.Popen([sys.executable, "-c", ENGINE, order]) as engine:
        try:
            processes = await stalled_processes()
        finally:
            engine.kill()
    await until(lambda: have_ended(processes))
