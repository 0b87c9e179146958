import numpy as np
import pytest

from tests.aten import archive
from tests.support.programs import assert_results, load_family

SOURCE = """
SIZE = 3

def doubled(x):
    return x * 2

@case(floats(SIZE))
def first(x):
    return doubled(x)

@case(floats(4))
def second(x):
    return -x
"""


@pytest.mark.parametrize("family", archive.families())
def test_an_archive_matches_its_source(family):
    exported = {name: case.source_digest for name, case in load_family(family).items()}
    assert exported == archive.source_digests(family), f"run `python -m tests.aten.export {family}`"


def test_every_archive_has_a_source():
    assert sorted(path.name.partition(".")[0] for path in archive.ARCHIVES.glob("*")) == archive.families()


@pytest.mark.parametrize(
    ("old", "new", "changed"),
    [
        ("-x", "+x", {"second"}),
        ("floats(4)", "floats(5)", {"second"}),
        ("x * 2", "x * 3", {"first"}),
        ("SIZE = 3", "SIZE = 2", {"first"}),
        ("-x", "(-x)  # negated", set()),
    ],
)
def test_an_edit_outdates_the_cases_that_it_can_change(tmp_path, monkeypatch, old, new, changed):
    monkeypatch.setattr(archive, "SOURCES", tmp_path)
    (tmp_path / "before.py").write_text(SOURCE)
    (tmp_path / "after.py").write_text(SOURCE.replace(old, new))
    before, after = archive.source_digests("before"), archive.source_digests("after")
    assert {name for name in ("first", "second") if before[name] != after[name]} == changed


@pytest.mark.parametrize(
    ("result", "expected"),
    [
        (np.int64(2**62), np.int64(2**62 + 1)),
        (np.float32(np.nan), np.float32(1)),
        (np.float32(np.inf), np.float32(-np.inf)),
        (np.float32(1.001), np.float32(1)),
        (np.int32(1), np.int64(1)),
        (np.ones(1), np.ones(())),
    ],
)
def test_a_wrong_result_is_noticed(result, expected):
    assert_results([expected], [expected])
    with pytest.raises(AssertionError):
        assert_results([result], [expected])
