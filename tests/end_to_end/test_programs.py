"""Whole ExecuTorch programs, from the real exporter, through the client and a real device."""

import pytest

from tests.support.programs import assert_results, load_case
from tests.support.served import in_threads
from tests.support.server import running_server, wait_until
from tests.support.streams import refused
from vgfclient import VgfWarning


def case_of(name):
    return load_case("programs", name)


def check(sequence, call):
    assert_results(sequence.call(*call.arguments, method=call.method), call.results)


def test_call_is_in_pytorchs_order_and_an_upload_warns_that_run_is_not(live_client):
    case = case_of("reordered")
    with pytest.warns(VgfWarning, match="`call`"):
        model = live_client.upload(case.program)
    assert_results(live_client.call(model, *case.calls[0].arguments), case.calls[0].results)


def test_what_cannot_run_is_refused_at_upload_all_at_once(live_client):
    with refused("INVALID_ARGUMENT") as caught:
        live_client.upload(case_of("several_refusals").program, "refused")
    assert all(word in str(caught.value) for word in ("'forward'", "linalg_matrix_exp", "complex"))


def test_an_index_out_of_range_fails_alone_among_concurrent_requests(live, live_client):
    case = case_of("classifier")
    model = live_client.upload(case.program, "classifier")

    def caller(number):
        for turn in range(12):
            call = case.calls[(number + turn) % len(case.calls)]
            if call.fails:
                with refused("INVALID_ARGUMENT", call.fails):
                    live_client.call(model, *call.arguments)
            else:
                assert_results(live_client.call(model, *call.arguments), call.results)

    def has_shared_a_batch():
        in_threads(6, caller)
        sums = (live.metric(f"vgf_batch_size_{part}", model="classifier") for part in ("sum", "count"))
        return next(sums) > next(sums)

    wait_until(has_shared_a_batch)


def test_methods_share_a_sequences_state_and_sequences_share_none(live, live_client):
    case = case_of("prefill_and_decode")
    (folder := live.folder / ".chat").mkdir()
    (folder / "model.pte").write_bytes(case.program)
    folder.rename(live.folder / "chat")
    wait_until(lambda: "chat" in [model.name for model in live_client.list_models()])

    def converse(_):
        for _ in range(2):  # the second takes a slot that has been used
            with live_client.sequence("chat") as sequence:
                for call in case.calls:
                    check(sequence, call)

    in_threads(3, converse)
    with refused("INVALID_ARGUMENT", "use `call` with one of"):
        live_client.run("chat", {})


def test_a_sequence_keeps_its_version_and_state_through_a_swap_and_a_deletion(live_client):
    old, new = case_of("running_total"), case_of("swapped_state")
    first = live_client.upload(old.program, "swapped")
    with live_client.sequence("swapped") as before:
        check(before, old.calls[0])
        live_client.upload(new.program, "swapped")
        with live_client.sequence("swapped") as after:
            check(after, new.calls[0])
            check(before, old.calls[1])
            live_client.delete_model(first)
            check(before, old.calls[2])
            check(after, new.calls[1])


def test_a_refused_call_leaves_a_sequence_usable_and_a_failed_one_ends_it(live_client):
    case = load_case("sequences", "three_calls")
    *good, too_many = case.calls
    with live_client.sequence(live_client.upload(case.program)) as sequence:
        for call in good:
            with refused("INVALID_ARGUMENT", r"the method is forward\(float32\[2\]\)"):
                sequence.call([1, 2, 3])
            check(sequence, call)
        with refused("INVALID_ARGUMENT", too_many.fails):
            sequence.call(*too_many.arguments)
        with refused("FAILED_PRECONDITION", too_many.fails):
            sequence.call(*too_many.arguments)


def test_an_idle_sequence_expires_and_the_next_takes_its_place_afresh(tmp_path):
    case, options = case_of("running_total"), ("--max-sequences", 1, "--max-sequence-idle-seconds", 1)
    with running_server(tmp_path, *options) as server, server.client() as client:
        model = client.upload(case.program, "total")
        with client.sequence(model) as idle:
            check(idle, case.calls[0])
            wait_until(lambda: server.metric("vgf_sequences_ended_total", reason="expired"))
            with client.sequence(model) as later:
                check(later, case.calls[0])
            for _ in range(2):
                with refused("FAILED_PRECONDITION", "--max-sequence-idle-seconds"):
                    check(idle, case.calls[1])
