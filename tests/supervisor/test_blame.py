import pytest

from vgfserve.supervisor.blame import Blame, Loss


def fault(time, running="", building=""):
    return Loss(time, frozenset(running), frozenset(building), is_fault=True, has_served=True)


@pytest.fixture
def blame():
    return Blame()


def test_a_suspect_is_blamed_once_it_is_alone_at_a_second_fault(blame):
    assert [blame.judge(fault(time, active)) for time, active in enumerate(["ab", "ab", "c", "b"])] == [
        *[""] * 3,
        "b",
    ]


def test_a_conviction_clears_the_other_suspects(blame):
    assert [blame.judge(fault(0, running)) for running in ("ab", "a", "b")] == ["", "a", ""]


def test_builds_beside_a_suspects_run_do_not_hide_it(blame):
    assert [blame.judge(fault(0, "a", building)) for building in ("bc", "de")] == ["", "a"]


def test_a_build_that_was_there_before_leaves_doubt_once(blame):
    assert [blame.judge(fault(0, "a", "b")) for _ in range(3)] == ["", "", "a"]


def test_a_build_is_blamed_only_if_nothing_else_was_at_work(blame):
    assert [blame.judge(fault(0, running, "b")) for running in ("", "a", "")] == ["", "", "b"]


def test_faults_that_have_suspects_do_not_count_against_the_device(blame):
    assert [blame.judge(fault(0, model)) for model in "abcdefgh"] == [""] * 8
    assert not blame.is_hopeless


def test_a_kill_from_outside_is_no_evidence(blame):
    killed = Loss(0, frozenset("a"), has_served=True)
    assert [blame.judge(loss) for loss in (killed, fault(1, "a"), *[killed] * 20)] == [""] * 22
    assert not blame.is_hopeless


def test_suspicion_ends_with_an_acquittal_or_with_time(blame):
    blame.judge(first := fault(0, "ab"))
    first.suspects.remove("a")
    assert blame.suspects == {"b"}
    assert (blame.judge(fault(1, "a")), blame.judge(fault(1000, "b"))) == ("", "")


def test_faults_that_a_culprit_explains_do_not_count_against_the_device(blame):
    for time, model in enumerate("abcdefgh"):
        blame.judge(fault(time, model))
        assert blame.judge(fault(time, model)) == model
    assert not blame.is_hopeless


@pytest.mark.parametrize(("pause", "is_hopeless"), [(1, True), (200, False)])
def test_a_device_that_keeps_being_lost_is_given_up(blame, pause, is_hopeless):
    for step in range(5):
        assert not blame.is_hopeless
        blame.judge(fault(step * pause))
    assert blame.is_hopeless is is_hopeless


def test_engines_that_never_serve_are_given_up_only_in_a_row(blame):
    for has_served in [*[False] * 4, True, *[False] * 5]:
        assert not blame.is_hopeless
        blame.judge(Loss(0, has_served=has_served))
    assert blame.is_hopeless
