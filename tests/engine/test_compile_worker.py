"""Builds in the child process."""

import errno
import os
import re
from multiprocessing import reduction
from pathlib import Path

import pytest

from tests.engine.harness import spy
from tests.engine.models import doubler
from tests.support.served import adder
from tests.support.workloads import reversing_code
from vgfserve import errors
from vgfserve.compiler import compile as compiling
from vgfserve.engine import compile_worker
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
    assert resident_kilobytes(harness.engine._builder._worker._process.pid) == ["0"]


async def test_the_worker_compiles_at_the_servers_precision(start, monkeypatch):
    monkeypatch.setattr(Builder, "_reaches_driver", lambda *_: True)
    compiled_here, harness = spy(monkeypatch, compiling, "_compile"), start(precision="strict")
    assert await harness.run(await harness.add(doubler()), [1, 2]) == [2, 4]
    assert not compiled_here, "the worker's program is the one that the engine looks for"
