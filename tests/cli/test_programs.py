"""The commands on whole ExecuTorch programs."""

import json
from pathlib import Path

import numpy as np
import pytest

from tests.support.programs import assert_results, load_case
from tests.support.server import running_server
from vgfserve.cli.inspect_program import print_program

HERE_AND_ON_A_SERVER = pytest.mark.parametrize("remote", [False, True], ids=["here", "server"])


def save(name, family="programs"):
    """Writes model.pte, and its first call as in.npz and out.npz."""
    case = load_case(family, name)
    Path("model.pte").write_bytes(case.program)
    if case.calls:
        np.savez("in.npz", *case.calls[0].arguments)
        np.savez("out.npz", *case.calls[0].results)
    return case


def lines(text):
    return [" ".join(line.split()) for line in text.splitlines()]


def test_inspect_and_upload_show_signatures_state_and_metadata(cli):
    save("decoder")
    for command, signature in [
        ("inspect", "Method forward (int64[1, 1], int64[1]) -> (float32[1, 1, 10])"),
        ("upload", "Input input_1 int64[1]"),
    ]:
        assert {
            signature,
            "State 256 bytes for each sequence",
            "Metadata get_eos_ids 2, 9",
        } <= set(lines(cli(f"{command} model.pte")))
    report = cli("inspect model.pte --json")
    assert report["methods"]["forward"]["arguments"][1] == {"name": "input_1", "dtype": "int64", "shape": [1]}
    assert [each["shape"] for each in report["state"]] == [[1, 8, 8]]
    assert (report["metadata"]["get_name"], report["warnings"], report["unsupported"]) == (["toy"], [], [])
    assert cli("models model --json")["metadata"] == report["metadata"]


def test_inspect_lists_all_that_is_unsupported_even_where_there_can_be_no_plan(cli):
    save("several_refusals")
    unsupported = cli("inspect model.pte --json")["unsupported"]
    assert {each["method"] for each in unsupported} == {"forward"}
    for word in "linalg_matrix_exp", "rand", "complex":
        assert any(word in each["reason"] for each in unsupported), word
        assert word in cli("inspect model.pte")
    assert "no plan" in cli("inspect model.pte --plan --json", fails=True)
    assert json.loads(cli.printed.out)["unsupported"] == unsupported


def test_the_plan_is_of_one_method(cli):
    save("prefill_and_decode")
    report = cli("inspect model.pte --plan --method prefill --json")
    assert list(report["methods"]) == ["prefill"]
    assert report["plan"]["input_shapes"] == {"input_0": [1, 3], "input_1": [3]}
    assert "Dispatches" in cli("inspect model.pte --plan --method decode")


@pytest.mark.parametrize("command", ["run", "bench", "verify -e out.npz", "inspect --plan"])
def test_a_missing_or_wrong_method_is_answered_with_the_right_ones(cli, command):
    save("prefill_and_decode")
    for option in "", "--method encode":
        message = cli(f"{command} model.pte {option}", fails=True, remote=command == "run")
        assert "give --method with one of ['decode', 'prefill']" in message


def test_a_dynamic_methods_names_count_its_arguments_though_its_vgfs_do_not(cli):
    call = save("dynamic_delegate", "sequences").calls[0]
    np.savez("in.npz", input_0=call.arguments[0], input_1=call.arguments[1])
    cli("run model.pte in.npz --method forward -o got.npy")
    assert_results([np.load("got.npy")], call.results)
    assert cli("verify model.pte in.npz -e out.npz --method forward --json")["passed"]


def test_run_and_verify_call_a_method(cli):
    case = save("prefill_and_decode")
    cli("run model.pte in.npz --method prefill -o got.npy")
    assert_results([np.load("got.npy")], case.calls[0].results)
    assert cli("verify model.pte in.npz -e out.npz --method prefill --json")["passed"]
    assert "'input_0' is missing" in cli("run model.pte --method prefill", fails=True)


@HERE_AND_ON_A_SERVER
def test_arguments_may_be_in_fortran_order_but_not_of_another_type_or_count(cli, remote):
    call = save("reordered").calls[0]
    for name, array in zip("xy", call.arguments, strict=True):
        np.save(name, np.asfortranarray(array))
    np.save("double", call.arguments[0].astype(float))
    command = f"{'run -o got.npz' if remote else 'verify -e out.npz'} model.pte --method forward"
    cli(f"{command} x.npy y.npy")
    if remote:
        assert_results(list(np.load("got.npz").values()), call.results)
    assert "float64[2, 3]" in cli(f"{command} double.npy y.npy", fails=True)
    assert "'input_1' is missing" in cli(f"{command} x.npy", fails=True)
    assert "got 3 arrays" in cli(f"{command} x.npy y.npy y.npy", fails=True)


def test_commands_warn_where_run_is_not_in_pytorchs_order(cli, recwarn):
    case = save("reordered")
    (warning, *_) = cli("inspect model.pte --json")["warnings"]
    assert warning in cli("inspect model.pte")
    for command in "upload model.pte", "run model.pte in.npz":
        cli(command)
        assert cli.printed.err.count(f"warning: {warning}") == 1
    cli("run model.pte in.npz --method forward --only output_1 -o got.npy")
    assert (cli.printed.err, recwarn.list) == ("", [])
    assert_results([np.load("got.npy")], case.calls[0].results[1:])


@HERE_AND_ON_A_SERVER
def test_bench_makes_up_indices_that_are_in_range_and_refuses_the_users_that_are_not(cli, remote):
    case = save("classifier")
    report = cli("bench model.pte --method forward --batch 2 --duration 0.3 --json", remote=remote)
    assert (report["method"], report["sequences"], report.get("errors", {})) == ("forward", 0, {})
    np.savez("in.npz", *case.calls[1].arguments)
    assert case.calls[1].fails in cli("bench model.pte in.npz", fails=True, remote=remote)


@HERE_AND_ON_A_SERVER
def test_bench_times_state_as_sequences_and_starts_again_when_they_run_out(cli, remote):
    save("three_calls", "sequences")
    several = "--concurrency 2" if remote else "--batch 2 --profile"
    report = cli(f"bench model.pte {several} --duration 0.5 --json", remote=remote)
    assert (report["sequences"], report.get("errors", {})) == (2, {})
    assert "Time a token" in cli("bench model.pte --duration 0.3", remote=remote)


def test_bench_opens_every_sequence_before_it_times_any(cli, tmp_path):
    save("running_total")
    with running_server(tmp_path / "small", "--max-sequences", 2) as small:
        command = f"bench model.pte --server {small.address} --concurrency 3 --duration 0.01"
        assert "--max-sequences" in cli(command, fails=True, remote=False)
        assert small.metric("vgf_requests_total", status="OK") == 1  # the one that tries the inputs


def test_inspect_gives_one_row_to_a_run_of_like_state_tensors(capsys):
    shapes = {"count": [], "key": [2], "value": [2], "other_key": [2], "position": []}
    state = [{"name": name, "dtype": "int64", "shape": shape} for name, shape in shapes.items()]
    empty = {"methods": {}, "metadata": {}, "warnings": [], "unsupported": []}
    print_program(empty | {"state": state, "state_bytes": 64})
    rows = lines(capsys.readouterr().out)[-3:]
    assert rows == ["count int64[]", "key to other_key 3 of int64[2]", "position int64[]"]


@HERE_AND_ON_A_SERVER
def test_method_says_why_a_program_that_only_run_can_run_has_none(cli, remote):
    save("dynamic_and_repeated", "sequences")
    assert "dynamic shapes" in cli("bench model.pte --method forward", fails=True, remote=remote)
