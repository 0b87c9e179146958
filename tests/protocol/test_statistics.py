import pickle

import pytest

from vgfserve.errors import Code
from vgfserve.protocol.models import ModelId
from vgfserve.protocol.requests import Result
from vgfserve.protocol.statistics import (
    _MAX_USAGES,
    MAX_LABELS,
    OTHER,
    UNKNOWN,
    UNNAMED,
    Histogram,
    Statistics,
    Usage,
)

RESULT = Result(1, queue_seconds=0.25, gpu_seconds=0.5, total_seconds=1.0)
NAMES = MAX_LABELS - len([UNNAMED, UNKNOWN, OTHER])


def model(name, version=1):
    return ModelId(str(name), version, "digest")


@pytest.fixture
def statistics():
    return Statistics()


def test_a_bucket_includes_its_bound():
    histogram = Histogram((1, 4))
    for value in (0, 1, 2, 4, 5):
        histogram.observe(value)
    assert (histogram.counts, histogram.total) == ([2, 2, 1], 12)


def test_versions_share_a_label_and_have_usages_of_their_own(statistics):
    for version in (1, 2):
        statistics.batch_ran(model("a", version), 3, 0.5, now=100)
        statistics.succeeded(model("a", version), 3, RESULT)
    statistics.failed(model("a"), Code.INTERNAL, 2.0)
    series = statistics.copy_of_series()["a"]
    assert (series.successes, series.failures, series.batch_rows.total) == (2, {Code.INTERNAL: 1}, 6)
    assert statistics.busy_seconds == 1
    assert statistics.usage(model("a")) == Usage(1, 1, 3, 1, 1.0, 2.0, 0.25, 0.5, 100, {3: [1, 0.5]})


def test_unnamed_and_unknown_models_have_a_label_each(statistics):
    statistics.announce("")
    statistics.succeeded(model("", 0), 1, RESULT)
    statistics.failed(None, Code.NOT_FOUND, 0)
    series = statistics.copy_of_series()
    assert set(series) == {UNNAMED, UNKNOWN, OTHER}
    assert (series[UNNAMED].successes, series[UNKNOWN].failures) == (1, {Code.NOT_FOUND: 1})


def test_labels_are_bounded_and_no_request_goes_uncounted(statistics):
    for name in [*range(NAMES + 10), 0]:
        statistics.succeeded(model(name), 1, RESULT)
    statistics.announce("late")
    series = statistics.copy_of_series()
    assert (len(series), series[OTHER].successes, series["0"].successes) == (MAX_LABELS, 10, 2)


def test_announced_names_show_zeros_and_yield_to_names_in_use(statistics):
    for name in range(2 * MAX_LABELS):
        statistics.announce(f"idle {name}")
    assert statistics.copy_of_series()["idle 0"].successes == 0
    used = ["idle 0", *map(str, range(NAMES - 1))]
    for name in used:
        statistics.succeeded(model(name), 1, RESULT)
        statistics.announce(name)
        assert len(statistics.copy_of_series()) == MAX_LABELS
    series = statistics.copy_of_series()
    assert {label: each.successes for label, each in series.items() if each.successes} == dict.fromkeys(
        used, 1
    )


def test_usages_are_bounded_and_the_longest_unused_goes(statistics):
    for version in range(_MAX_USAGES):
        statistics.batch_ran(model("a", version), 1, 0, now=1 if version == 7 else 2)
    statistics.batch_ran(model("b"), 1, 0, now=3)
    assert [
        version for version in range(_MAX_USAGES) if not statistics.usage(model("a", version)).executions
    ] == [7]


def test_looking_at_usages_takes_up_nothing(statistics):
    statistics.succeeded(model("used"), 1, RESULT)
    for name in range(_MAX_USAGES + 1):
        assert statistics.usage(model(name)) == Usage()
    assert statistics.usage(model("used")).successes == 1
    assert set(statistics.copy_of_series()) == {"used", UNNAMED, UNKNOWN, OTHER}


def test_a_copy_does_not_change_afterwards(statistics):
    def count(name):
        statistics.succeeded(model(name), 1, RESULT)
        statistics.failed(model(name), Code.INTERNAL, 0)
        statistics.batch_ran(model(name), 1, 0.5, now=0)

    count("a")
    copy = statistics.copy_of_series()
    before = pickle.dumps(copy)
    count("a")
    count("b")
    assert pickle.dumps(copy) == before != pickle.dumps(statistics.copy_of_series())
