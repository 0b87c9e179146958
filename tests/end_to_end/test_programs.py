"""Calls of whole ExecuTorch programs, from the real exporter, through the client and a real device."""

import asyncio
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.end_to_end.busy_device import depth_is, fill_device
from tests.support.devices import missing
from tests.support.programs import assert_results, load_case
from tests.support.server import running_server, wait_until
from tests.support.streams import refused
from vgfclient import AsyncClient, InlineModel, VgfWarning
from vgfserve.gpu.instance import find_emulation_layers

pytestmark = pytest.mark.filterwarnings("ignore::vgfclient.VgfWarning")


def case_of(name):
    return load_case("programs", name)


def types(tensors):
    return [(each.dtype, each.shape) for each in tensors]


def stacked(calls):
    """The arguments and the results of these calls, as one batch."""
    return tuple(
        [np.stack(rows) for rows in zip(*(getattr(call, side) for call in calls), strict=True)]
        for side in ("arguments", "results")
    )


def test_a_model_describes_its_methods_state_and_metadata(live_client):
    case = case_of("prefill_and_decode")
    model = live_client.upload(case.program, "described")
    assert (sorted(model.methods), model.inputs, model.outputs) == (["decode", "prefill"], (), ())
    for call in case.calls:
        method = model.methods[call.method]
        assert (types(method.arguments), types(method.results)) == (
            types(call.arguments),
            types(call.results),
        )
    assert (types(model.state), model.warnings) == ([(np.float32, (1, 8, 8))], ())
    assert model == live_client.get_model("described")
    assert model in live_client.list_models()
    with refused("INVALID_ARGUMENT", "use `call` with one of 'decode', 'prefill'"):
        live_client.run(model, {})
    metadata = live_client.upload(case_of("decoder").program).metadata
    assert metadata == {"get_max_seq_len": (8,), "get_eos_ids": (2, 9), "get_name": ("toy",)}


@pytest.mark.parametrize("name", ["reordered", "channels_last_convolution"])
def test_call_is_the_exported_function_and_an_upload_warns_that_run_is_not(live_client, name):
    case = case_of(name)
    with pytest.warns(VgfWarning, match="`run` .*`call`"):
        model = live_client.upload(case.program)
    call = case.calls[0]
    assert_results(live_client.call(model, *call.arguments), call.results, case.tolerance)
    in_fortran_order = map(np.asfortranarray, call.arguments)
    assert_results(live_client.call(model, *in_fortran_order), call.results, case.tolerance)


def test_run_and_stream_take_forward_in_pytorchs_order_where_there_is_more_than_one_vgf(live_client):
    case = case_of("classifier")
    model, call = live_client.upload(case.program), case.calls[0]
    inputs = {"input_1": call.arguments[1], "input_0": call.arguments[0]}
    for outputs in live_client.run(model, inputs), *live_client.stream(model, [inputs] * 2):
        assert_results([outputs["output_0"], outputs["output_1"]], call.results)
    assert_results(live_client.call(InlineModel(case.program), *call.arguments), call.results)


def test_a_leading_axis_is_a_batch_even_if_it_is_longer_than_the_servers(live_client):
    case = case_of("classifier")
    model, (first, bad, second) = live_client.upload(case.program), case.calls
    for calls in [first], [first, second, second] * 12:
        arguments, results = stacked(calls)
        assert_results(live_client.call(model, *arguments), results)
    arguments = [np.stack(rows) for rows in zip(first.arguments, bad.arguments, strict=True)]
    with refused("INVALID_ARGUMENT", re.escape(bad.fails)):
        live_client.call(model, *arguments)


def test_each_call_and_each_row_starts_from_the_initial_state(live_client):
    case = case_of("swapped_state")
    model = live_client.upload(case.program)
    for rows in 1, 3, 40, 1:
        arguments, results = stacked(case.calls[:1] * rows)
        assert_results(live_client.call(model, *arguments), results)


def test_a_program_with_dynamic_shapes_is_called_at_any_size_or_says_why_not(live_client):
    model = live_client.upload(load_case("sequences", "dynamic_delegate").program)
    for rows in 3, 2:
        a = np.arange(2 * rows, dtype=np.float32).reshape(rows, 2)
        assert_results(live_client.call(model, a, 3 * a), [2 * a])
    model = live_client.upload(load_case("sequences", "dynamic_and_repeated").program)
    with refused("INVALID_ARGUMENT", "no methods, so use `run`.*dynamic shapes"):
        live_client.call(model, a, a)


def test_a_stream_feeds_results_back_but_keeps_none_of_the_programs_state(live_client):
    model, ones = live_client.upload(case_of("running_total").program), np.ones((1, 4), np.float32)
    answers = live_client.stream(model, [{"input_0": ones}, {}, {}], feedback={"input_0": "output_0"})
    assert_results([answer["output_0"] for answer in answers], [2 * ones, 4 * ones, 8 * ones])


def test_the_asyncio_client_has_the_same(live):
    case = case_of("classifier")
    first, bad, second = case.calls

    async def main():
        async with AsyncClient(live.address) as client:
            model = await client.upload(case.program)
            assert types(model.methods["forward"].arguments) == types(first.arguments)
            arguments, results = stacked([first, second])
            assert_results(await client.call(model, *arguments), results)
            with refused("INVALID_ARGUMENT", re.escape(bad.fails)):
                await client.call(model, *bad.arguments)
            assert_results(await client.call(model, *(x.tolist() for x in second.arguments)), second.results)

    asyncio.run(main())


@pytest.mark.parametrize("bad_goes_first", [False, True])
def test_an_index_out_of_range_fails_alone_in_a_shared_batch(live, live_client, live_channel, bad_goes_first):
    case = case_of("classifier")
    model, (good, bad, _) = live_client.upload(case.program, "classifier"), case.calls
    pair, _ = stacked([good, good])
    wait_until(lambda: live_client.call(model, *pair).timings.batch_size == 2, "a session for two rows")
    answers = {}
    with ThreadPoolExecutor() as threads, live.faults.during("slow-device"):
        blockers = fill_device(live, live_channel, live_client)
        for call in (bad, good) if bad_goes_first else (good, bad):
            answers[call is bad] = threads.submit(live_client.call, model, *call.arguments)
            depth_is(live, len(answers))
    for blocker in blockers:
        with blocker:
            blocker.answer()
    assert_results(answers[False].result(), good.results)
    assert answers[False].result().timings.batch_size == 2
    with refused("INVALID_ARGUMENT", re.escape(bad.fails)):
        answers[True].result()


@pytest.mark.parametrize(
    ("name", "causes", "change"),
    [
        ("control_flow", ["control flow"], "torch.where"),
        ("data_dependent_shape", ["aten::nonzero", "shapes that depend on data"], "keep shapes fixed"),
        ("other_back_end", ["XnnpackBackend"], "VgfPartitioner"),
        ("external_weights", [".ptd"], "without `external_constants`"),
        ("several_refusals", ["aten::linalg_matrix_exp", "aten::rand", "complex numbers"], "decompose it"),
    ],
)
def test_an_upload_is_refused_with_the_method_every_cause_and_the_change(live_client, name, causes, change):
    with refused("FAILED_PRECONDITION") as caught:
        live_client.upload(case_of(name).program, "refused")
    assert [word for word in ("method 'forward'", *causes, change) if word not in str(caught.value)] == []
    with refused("NOT_FOUND"):
        live_client.get_model("refused")


def test_the_data_graph_back_end_runs_one_vgf_and_refuses_methods(tmp_path):
    if not find_emulation_layers():
        missing("vgf-serve[emulation]")
    with running_server(tmp_path, "--backend", "data-graph") as server, server.client() as client:
        with refused("FAILED_PRECONDITION", "--backend compute"):
            client.upload(case_of("classifier").program)
        case = case_of("reordered")
        model, call = client.upload(case.program), case.calls[0]
        inputs = {"input_1": call.arguments[0], "input_0": call.arguments[1]}  # as its warning says
        assert_results(list(client.run(model, inputs).values()), call.results)
        assert model.warnings[0].endswith("but only on the compute back end (--backend compute)")
        with refused("FAILED_PRECONDITION", "--backend compute"):
            client.call(model, *call.arguments)


def test_the_model_folder_serves_a_program_and_lists_one_that_is_refused(live, live_client):
    case = case_of("classifier")
    files = {"watched.pte": case.program, "branching.PTE": case_of("control_flow").program}
    for name, program in files.items():
        (live.folder / ".partial").write_bytes(program)
        (live.folder / ".partial").rename(live.folder / name)
    wait_until(lambda: "watched" in [model.name for model in live_client.list_models()])
    assert_results(live_client.call("watched", *case.calls[0].arguments), case.calls[0].results)
    (broken,) = wait_until(lambda: [x for x in live_client.list_broken_models() if x.name == "branching"])
    assert "control flow" in broken.reason
    for name in files:
        (live.folder / name).unlink()
    wait_until(lambda: broken not in live_client.list_broken_models())
