"""A build that nobody waits for holds up no other."""

import asyncio
import logging
from contextlib import contextmanager
from threading import Event

import pytest

from tests.engine.harness import spy, until
from tests.engine.models import adder, doubler
from tests.engine.tally import TALLY
from vgfserve.compiler import Budget, CompileInterruptedError
from vgfserve.engine import build_turns
from vgfserve.protocol.engine import Warmup
from vgfserve.runtime import hosting

pytestmark = pytest.mark.usefixtures("no_collector", "no_compile_worker")


class SlowCompiler:
    """The next `stalls` compilations go on checking their budgets until they are interrupted or released."""

    def __init__(self, check_time):
        self.stalls = self.stalled = self.interrupted = 0
        self.released, self.may_stop = Event(), Event()
        self.may_stop.set()
        self._check_time = check_time

    def check_time(self, budget):
        if self.stalled < self.stalls:
            self.stalled += 1
            try:
                while not self.released.wait(0.002):
                    self._check_time(budget)
            except CompileInterruptedError:
                self.interrupted += 1
                self.may_stop.wait()
                raise
        self._check_time(budget)

    async def stall(self, start):
        """Returns what `start` does, once the compilation that it causes has stalled."""
        self.stalls += 1
        started = start()
        await until(lambda: self.stalled == self.stalls)
        return started

    @contextmanager
    def slow_to_stop(self):
        self.may_stop.clear()
        try:
            yield
        finally:
            self.may_stop.set()


@pytest.fixture
def compiler(harness, monkeypatch, caplog):
    compiler = SlowCompiler(Budget.check_time)
    monkeypatch.setattr(Budget, "check_time", lambda budget: compiler.check_time(budget))
    yield compiler
    compiler.released.set()
    logged = [each for each in caplog.get_records("call") if each.name.startswith("vgfserve.engine")]
    assert not [each for each in logged if each.levelno >= logging.WARNING]


@pytest.fixture
def one_turn(monkeypatch):
    monkeypatch.setattr(build_turns, "BUILDS_AT_ONCE", 1)


def load(harness, model):
    return asyncio.create_task(harness.engine.load(model, warmup=Warmup()))


async def abandon(harness, compiler, model):
    loading = await compiler.stall(lambda: load(harness, model))
    loading.cancel()
    await asyncio.wait([loading])


async def test_an_abandoned_build_goes_on_while_turns_are_free(harness, compiler, faults):
    slow = await harness.add(adder(1))
    await abandon(harness, compiler, slow)
    await harness.add(adder(2), Warmup())
    compiler.released.set()
    await harness.builds_ended()
    assert await harness.run(slow, [0] * 4) == [1] * 4
    assert (compiler.interrupted, faults.count("builds")) == (0, 2)


async def test_one_abandoned_build_gives_way_when_they_have_every_turn(harness, compiler):
    slow = [await harness.add(adder(value)) for value in range(build_turns.BUILDS_AT_ONCE)]
    for model in slow:
        await abandon(harness, compiler, model)
    await harness.add(adder(9), Warmup())
    assert compiler.interrupted == 1
    assert await harness.run(slow[0], [5] * 4) == [5] * 4, "the oldest was interrupted, which is no failure"


async def test_a_build_gives_way_only_once_its_last_request_has_left(harness, compiler, one_turn):
    slow, other = await harness.add(adder(1)), await harness.add(adder(2))
    request = harness.request(slow, [0] * 4)
    await compiler.stall(lambda: harness.send(request))
    answer = harness.submit(other, [0] * 4)
    await until(lambda: harness.engine._builder._turns._waiting)
    assert not harness.engine._builder._turns._running[0].interruption.is_set
    harness.cancel(request)
    assert await harness.values(answer) == [2] * 4


async def test_a_request_for_a_build_that_is_being_interrupted_is_answered(harness, compiler, one_turn):
    slow, other = await harness.add(adder(1)), await harness.add(adder(2))
    await abandon(harness, compiler, slow)
    with compiler.slow_to_stop():
        first = harness.run(other, [0] * 4)
        await until(lambda: compiler.interrupted)
        second = harness.run(slow, [0] * 4)
    assert await asyncio.gather(first, second) == [[2] * 4, [1] * 4]


@pytest.mark.parametrize("turns", [1, 2], ids=["its turn", "its compiler"])
async def test_an_abandoned_shape_gives_way_to_another_of_its_model(harness, compiler, monkeypatch, turns):
    monkeypatch.setattr(build_turns, "_BUILDS_PER_MODEL", turns)
    model = await harness.add(doubler())
    request = harness.request(model, [1])
    await compiler.stall(lambda: harness.send(request))
    harness.cancel(request)
    assert await harness.run(model, [1, 2]) == [2, 4]


@pytest.mark.parametrize("is_dynamic", [True, False], ids=["dynamic model", "whole program"])
async def test_an_abandoned_check_is_shared_and_gives_way(
    harness, compiler, one_turn, monkeypatch, is_dynamic
):
    checks = spy(monkeypatch, hosting, "check_without_shapes" if is_dynamic else "check_methods")
    slow = harness.put(doubler() if is_dynamic else TALLY)
    await abandon(harness, compiler, slow)
    retry = load(harness, slow)
    await until(lambda: any(check.callers for check in harness.engine._builder._checks.values()))
    retry.cancel()
    await harness.add(adder(1), Warmup())
    assert (len(checks), compiler.interrupted) == (1, 1)
    await load(harness, slow)
