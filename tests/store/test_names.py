import pytest

from tests.support.stores import put
from vgfserve.errors import DamagedError, NotFoundError
from vgfserve.store.references import Reference, parse_reference

LONG = ["é" * 50, "語" * 255, "𝔘" * 255, "." + "a b" * 80]  # noqa: RUF001


@pytest.mark.parametrize("name", ["..", ".", "../../up", "/etc/x", "a b\\c", "%2e", "größe", '"; rm', *LONG])
def test_a_name_is_one_folder_whatever_it_holds(store, replica, name):
    record = put(store, b"a", parse_reference(name).name)
    (folder,) = (store.root / "names").iterdir()
    assert {path.name for path in folder.iterdir()} == ({"1", "name"} if name in LONG else {"1"})
    assert replica.names.records() == [replica.find(Reference(name))] == [record]
    assert record.name == name


def test_long_names_that_begin_alike_stay_apart(store):
    first, second = (put(store, ending.encode(), "語" * 100 + ending) for ending in "ab")
    assert store.names.records() == [first, second]
    store.delete(Reference(first.name))
    assert store.names.records() == [second]


def test_a_long_name_whose_spelling_is_lost_still_holds_its_model(store, replica):
    record = put(store, b"a", LONG[0])
    next(store.root.glob("names/*/name")).write_bytes(b"\xff")
    assert [each.digest for each in replica.names.records()] == [record.digest]
    assert replica.find(Reference(LONG[0])) == record


@pytest.mark.parametrize("damage", [b"\xff" * 72, b"sha256:../../format\n", b"\0" * 72])
def test_a_damaged_version_spoils_no_other_and_can_be_deleted(store, damage):
    good, _ = put(store, b"a", "m"), put(store, b"b", "m")
    assert len(store.names.records()) == 2
    (store.root / "names" / "m" / "2").write_bytes(damage)
    first, second = store.names.records()
    assert first == good
    with pytest.raises(DamagedError, match="m:2"):
        store.check(second)
    store.delete(Reference("m", 2))
    assert store.find(Reference("m")) == good


def test_files_that_other_programs_leave_are_no_models(store):
    record = put(store, b"a", "m")
    for folder in ("blobs", "models", "names", "names/m", "faults"):
        (store.root / folder / ".DS_Store").write_bytes(b"x")
    assert (store.manifests.digests(), store.names.records()) == ({record.digest}, [record])
    assert not store.quarantine.suspects()
    with pytest.raises(NotFoundError):
        store.find(Reference(".DS_Store"))
