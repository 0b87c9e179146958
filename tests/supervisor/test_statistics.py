import pickle

import pytest

from vgfserve.errors import Code
from vgfserve.protocol.counts import Histogram, Usage
from vgfserve.protocol.models import ModelId
from vgfserve.protocol.requests import Result
from vgfserve.supervisor.statistics import (
    _MAX_USAGES,
    MAX_LABELS,
    MAX_VERSIONS,
    OTHER,
    OTHER_VERSIONS,
    UNKNOWN,
    UNNAMED,
    Statistics,
)

RESULT = Result(1, queue_seconds=0.25, gpu_seconds=0.5, total_seconds=1.0)
NAMES = MAX_LABELS - len([UNNAMED, UNKNOWN, OTHER])


def model(name, version=1):
    return ModelId(str(name), version, "digest")


def count(statistics, model, event, *details):
    usage = Usage()
    event(usage, *details)
    statistics.add({model: usage})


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
        count(statistics, model("a", version), Usage.batch_ran, 3, 0.5, 100)
        count(statistics, model("a", version), Usage.succeeded, 3, RESULT)
    count(statistics, model("a"), Usage.failed, Code.INTERNAL, 2.0)
    series = statistics.series()["a"]
    assert (series.successes, series.failures, series.batch_rows.total) == (2, {Code.INTERNAL: 1}, 6)
    assert (series.batches, series.batch_seconds, series.gpu_seconds.total) == ({3: 2}, {3: 1.0}, 1.0)
    usage = statistics.usage(model("a"))
    assert (usage.successes, usage.rows, usage.last_used, usage.batches) == (1, 3, 100, {3: 1})
    seconds = (
        usage.total_seconds.total,
        usage.queue_seconds.total,
        usage.request_gpu_seconds,
        usage.failure_seconds,
    )
    assert seconds == (1.0, 0.25, 0.5, 2.0)


def test_unnamed_and_unknown_models_have_a_label_each(statistics):
    statistics.announce("")
    count(statistics, model("", 0), Usage.succeeded, 1, RESULT)
    count(statistics, None, Usage.failed, Code.NOT_FOUND, 0)
    series = statistics.series()
    assert set(series) == {UNNAMED, UNKNOWN, OTHER}
    assert (series[UNNAMED].successes, series[UNKNOWN].failures) == (1, {Code.NOT_FOUND: 1})


def test_labels_are_bounded_and_no_request_goes_uncounted(statistics):
    for name in [*range(NAMES + 10), 0]:
        count(statistics, model(name), Usage.succeeded, 1, RESULT)
    statistics.announce("late")
    series = statistics.series()
    assert (len(series), series[OTHER].successes, series["0"].successes) == (MAX_LABELS, 10, 2)


def test_version_series_are_bounded_and_a_deleted_one_makes_room(statistics):
    for version in range(1, MAX_VERSIONS + 10):
        count(statistics, model("a", version), Usage.succeeded, 1, RESULT)
    count(statistics, model("", 0), Usage.succeeded, 1, RESULT)
    statistics.drop_version_series([("a", 1)])
    count(statistics, model("b"), Usage.succeeded, 1, RESULT)
    series = statistics.version_series()
    assert (len(series), series[OTHER_VERSIONS].successes, series["b", 1].successes) == (MAX_VERSIONS, 10, 1)
    assert statistics.series()["a"].successes == MAX_VERSIONS + 9


def test_a_version_counts_on_when_its_file_is_overwritten(statistics):
    for digest in "old", "new":
        count(statistics, ModelId("a", 1, digest), Usage.succeeded, 1, RESULT)
    assert statistics.version_series()["a", 1].successes == 2


def test_announced_names_show_zeros_and_yield_to_names_in_use(statistics):
    for name in range(2 * MAX_LABELS):
        statistics.announce(f"idle {name}")
    assert statistics.series()["idle 0"].successes == 0
    used = ["idle 0", *map(str, range(NAMES - 1))]
    for name in used:
        count(statistics, model(name), Usage.succeeded, 1, RESULT)
        statistics.announce(name)
        assert len(statistics.series()) == MAX_LABELS
    series = statistics.series()
    assert {label: each.successes for label, each in series.items() if each.successes} == dict.fromkeys(
        used, 1
    )


def test_usages_are_bounded_and_the_longest_unused_goes(statistics):
    for version in range(_MAX_USAGES):
        count(statistics, model("a", version), Usage.batch_ran, 1, 0, 1 if version == 7 else 2)
    count(statistics, model("b"), Usage.batch_ran, 1, 0, 3)
    assert [
        version for version in range(_MAX_USAGES) if not statistics.usage(model("a", version)).batches
    ] == [7]


def test_looking_at_usages_takes_up_nothing(statistics):
    count(statistics, model("used"), Usage.succeeded, 1, RESULT)
    for name in range(_MAX_USAGES + 1):
        assert not statistics.usage(model(name)).successes
    assert statistics.usage(model("used")).successes == 1
    assert set(statistics.series()) == {"used", UNNAMED, UNKNOWN, OTHER}


def test_a_copy_does_not_change_afterwards(statistics):
    def use(name):
        count(statistics, model(name), Usage.succeeded, 1, RESULT)
        count(statistics, model(name), Usage.failed, Code.INTERNAL, 0)
        count(statistics, model(name), Usage.batch_ran, 1, 0.5, 0)

    use("a")
    copy = statistics.series()
    before = pickle.dumps(copy)
    use("a")
    use("b")
    assert pickle.dumps(copy) == before != pickle.dumps(statistics.series())
