"""Tests here may be coroutines. They share an event loop with the engine that they drive."""

import asyncio
import gc
import inspect
import math
from contextlib import ExitStack

import pytest

from tests.engine.harness import PATIENCE, Harness
from tests.support.devices import glslang  # noqa: F401
from tests.support.faults import Faults, plant
from vgfserve.engine import batch_size_builder
from vgfserve.runtime._build import state


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    test, fixtures = pyfuncitem.obj, pyfuncitem.funcargs
    if not inspect.iscoroutinefunction(test):
        return None
    arguments = {name: fixtures[name] for name in inspect.signature(test).parameters}
    fixtures["runner"].run(asyncio.wait_for(test(**arguments), PATIENCE))
    return True


@pytest.fixture(autouse=True)
def runner():
    """An exception in one of the loop's callbacks or tasks fails the test."""
    unhandled = []
    with asyncio.Runner() as runner:
        runner.get_loop().set_exception_handler(lambda _, details: unhandled.append(details))
        yield runner
    assert not unhandled


@pytest.fixture
def faults(tmp_path, monkeypatch):
    faults = Faults(tmp_path)
    plant(faults.folder, monkeypatch.setattr)
    return faults


@pytest.fixture
def start(runner, faults, tmp_path, monkeypatch):
    """A function that starts the test's engine, with any settings changed."""
    # Which batch sizes are built, and in what order, must not depend on how busy the machine is.
    monkeypatch.setattr(batch_size_builder, "_MAX_BATCH_SECONDS", math.inf)
    monkeypatch.setattr(batch_size_builder, "_IN_USE_SECONDS", math.inf)
    with ExitStack() as cleanup:

        def start(**settings):
            harness = Harness(tmp_path, **settings)
            cleanup.callback(lambda: runner.run(harness.close()))
            return harness

        yield start


@pytest.fixture
def harness(runner, start):
    async def on_the_loop():
        return start()

    return runner.run(on_the_loop())


@pytest.fixture
def engine(harness):
    return harness.engine


@pytest.fixture
def no_collector():
    """Whatever a reference cycle holds then stays."""
    gc.disable()
    yield
    gc.enable()


@pytest.fixture
def no_compile_worker(monkeypatch):
    """Starting one would take longer than the rest of a test."""
    monkeypatch.setattr(batch_size_builder, "_QUICK_BUILD_SECONDS", float("inf"))


@pytest.fixture
def slab_of(monkeypatch):
    """A function that sets how many sequences a slab holds."""
    return lambda capacity: monkeypatch.setattr(state, "_MAX_CAPACITY", capacity)
