"""First builds, and the checks of a model that cannot be built yet."""

import asyncio

import pytest

from tests.engine.harness import until
from tests.engine.models import DOUBLE, adder, doubler, shader
from tests.support.programs import load_case
from vgfserve.errors import InvalidRequestError, LimitError
from vgfserve.protocol.engine import Warmup

BROKEN = {
    "cut graph": (doubler(DOUBLE[: len(DOUBLE) // 8 * 4]), {}, "graph 'double'"),
    "bound module": (doubler(None), {"double": DOUBLE[:40]}, "graph 'double'"),
    "shader": (shader("oops;", input_size=-1), {}, "oops"),
    "static shader": (shader("oops;"), {}, "oops"),
}


@pytest.mark.parametrize(("data", "modules", "words"), BROKEN.values(), ids=BROKEN)
async def test_a_warmup_refuses_what_can_never_run(harness, glslang, no_collector, data, modules, words):
    model = harness.put(data, **modules)
    await harness.engine.load(model)
    with pytest.raises(InvalidRequestError, match=words):
        await harness.engine.load(model, warmup=Warmup())
    harness.engine.unload(model)
    await harness.all_freed()


async def test_a_sound_dynamic_model_is_built_only_for_its_predecessors_shapes(harness, engine, faults):
    old = await harness.add(doubler(), Warmup())
    assert faults.count("builds") == 0
    for length in (3, 5):
        await harness.run(old, [0] * length)
    await engine.load(harness.put(doubler(None), double=DOUBLE), warmup=Warmup(replaces=old))
    assert faults.count("builds") == 4


async def test_a_dynamic_program_is_built_for_the_method_that_its_predecessor_ran(harness, faults):
    case = load_case("sequences", "dynamic_delegate")
    old = await harness.add(case.program, Warmup())
    await harness.run(old, case.calls[0].arguments, method="forward")
    new = await harness.add(case.program + bytes(4), Warmup(replaces=old))
    assert faults.count("builds") == 2
    assert (
        await harness.run(new, case.calls[0].arguments, method="forward") == case.calls[0].results[0].tolist()
    )
    assert faults.count("builds") == 2


async def test_a_flood_of_new_shapes_does_not_hold_up_another_models_new_version(harness, faults):
    dynamic, old = await harness.add(doubler()), await harness.add(adder(1), Warmup())
    with faults.during("slow-dynamic-build"):
        flood = [harness.run(dynamic, [1] * length) for length in range(1, 13)]
        await until(lambda: faults.count("held-builds"))
        new = await harness.add(adder(2), Warmup(rehearse=True, replaces=old, batch_size=8))
        assert (await harness.submit(new, [[0] * 4] * 8)).batch_rows == 8
    assert await asyncio.gather(*flood) == [[2] * length for length in range(1, 13)]


async def test_a_build_that_nothing_waits_for_is_dropped(harness, faults):
    model = await harness.add(adder(1))
    harness.send(request := harness.request(model, [0] * 4))
    harness.cancel(request)
    await harness.builds_ended()
    assert (faults.count("builds"), (await harness.engine.status()).cache_models) == (0, 0)


async def test_a_build_that_ran_out_of_memory_is_tried_again_by_the_next_request(harness, faults):
    model = await harness.add(adder(1))
    sequence = harness.open_feedback(model, {"x": "y"})
    with faults.during("no-memory"):
        answers = harness.submit(model, [0] * 4), harness.submit(model, {}, sequence=sequence)
        assert [type(result.error) for result in await asyncio.gather(*answers)] == [LimitError] * 2
    assert await harness.run(model, [5] * 4) == [6] * 4
    assert await harness.run(model, {}, sequence=sequence) == [1] * 4
