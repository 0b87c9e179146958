import errno
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.stores import contents_of, files_of, put
from vgfserve.errors import DamagedError, LimitError, NotFoundError, PreconditionError
from vgfserve.store.references import Reference
from vgfserve.store.store import Store


def test_the_format_on_disk_is_fixed(store, tmp_path):
    put(store, b"a", "org/model", module=b"b")
    a = "ca978112ca1bbdcafac231b39a23dc4da786eff8147c4e72b9807785afee48bb"
    b = "3e23e8160039594a33894f6564e1b1348bbd7a0088d42c4acb73eeaed59c009d"
    model = "3734fe527c21e71d725aa6b97ea75c0d80123c9c667b45a4c500ca3bed90a37f"
    assert files_of(tmp_path) == {
        "format": b"1\n",
        "lock": b"",
        f"blobs/{a}": b"a",
        f"blobs/{b}": b"b",
        f"models/{model}": f'{{"file":"sha256:{a}","modules":[["kernel","sha256:{b}"]]}}'.encode(),
        "names/org%2Fmodel/1": f"sha256:{model}\n".encode(),
    }


def test_a_newer_format_is_refused_untouched(tmp_path):
    (tmp_path / "format").write_text("2\n")
    with pytest.raises(PreconditionError, match="has format '2'"):
        Store(tmp_path, 1000)
    assert not (tmp_path / "blobs").exists()


@pytest.mark.parametrize("folder", ["blobs", "incoming", "models"])
def test_a_folder_that_has_other_files_is_not_taken_over(tmp_path, folder):
    (tmp_path / folder).mkdir()
    (tmp_path / folder / "mine.vgf").write_bytes(b"mine")
    with pytest.raises(PreconditionError, match=f"other files in {folder}/"):
        Store(tmp_path, 1000)
    assert files_of(tmp_path) == {f"{folder}/mine.vgf": b"mine", "lock": b""}


def test_versions_rise_and_are_never_reused(store):
    assert [put(store, data, "m").version for data in (b"a", b"a", b"b", b"a")] == [1, 1, 2, 3]
    store.delete(Reference("m", 3))
    assert store.find(Reference("m")).version == 2
    store.delete(Reference("m"))
    with pytest.raises(NotFoundError):
        store.find(Reference("m"))
    record = put(store, b"c", "m")
    assert record.version == 4
    with pytest.raises(PreconditionError, match="never change"):
        put(store, b"c", "m", version=2)


def test_replicas_take_different_versions(tmp_path):
    with ThreadPoolExecutor(8) as threads:
        records = list(threads.map(lambda i: put(Store(tmp_path, 1000), bytes([i]), "m"), range(16)))
    assert sorted(record.version for record in records) == list(range(1, 17))
    assert Store(tmp_path, 1000).names.versions("m") == sorted(records)


def test_a_blob_is_stored_once_and_goes_with_its_last_user(store, tmp_path):
    first, second = put(store, b"file", "one", module=b"x"), put(store, b"file", "two", module=b"y")
    assert first.digest != second.digest
    with pytest.raises(PreconditionError, match="one:1"):
        store.delete(Reference(digest=first.digest))
    store.delete(Reference("one"))
    assert sorted(files_of(tmp_path / "blobs").values()) == [b"file", b"y"]


def test_a_full_store_evicts_the_oldest_unnamed_model_that_is_not_pinned(store):
    named, pinned, old, recent = (put(store, bytes([i]) * 200, "kept" if i == 0 else "") for i in range(4))
    for age, record in enumerate((named, pinned, recent, old)):
        os.utime(store.root / "models" / record.digest[7:], (age, age))
    store.manifests.touch(recent.digest)
    with store.pinning(pinned.digest):
        new = put(store, b"n" * 300)
    assert store.manifests.digests() == {named.digest, pinned.digest, recent.digest, new.digest}

    with pytest.raises(LimitError, match="--max-store-bytes"):
        store.reserve(801)
    assert len(store.manifests.digests()) == 4, "a refusal must evict nothing"


def test_files_on_their_way_in_count_and_those_of_dead_writers_are_swept(store, tmp_path):
    with store.reserve(600) as live:
        (tmp_path / "incoming" / "dead").write_bytes(b"half")
        replica = Store(tmp_path, 1000)
        assert list((tmp_path / "incoming").iterdir()) == [live.path]
        with pytest.raises(LimitError):
            replica.reserve(600)
    replica.reserve(600).close()


@pytest.mark.parametrize("failing_sync", range(7))
def test_a_disk_that_fills_at_any_step_leaves_a_sound_store(store, tmp_path, monkeypatch, failing_sync):
    put(store, b"old", "m")
    calls = iter(range(100))

    def sync(_descriptor):
        if next(calls) == failing_sync:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", sync)
    with pytest.raises(OSError, match="No space"):
        put(store, b"new", "m")
    assert not files_of(tmp_path / "incoming")
    named = {record.digest for record in store.names.records()}
    assert store.manifests.digests() == set(store.blobs.sizes()) == named
    for digest in store.manifests.digests() | {record.digest for record in store.names.records()}:
        assert contents_of(store, digest) in (b"old", b"new")
    assert put(store, b"new", "m").version == 2


def test_damage_is_detected_and_uploading_again_repairs_it(store):
    digest = put(store, b"weights").digest
    store.blobs.path(digest).write_bytes(b"weighs")
    (store.root / "models" / digest[7:]).write_bytes(b'{"file":')
    for read in (store.blobs.check, store.manifests.read):
        with pytest.raises(DamagedError, match="upload the model again"):
            read(digest)
    put(store, b"weights")
    assert contents_of(store, digest) == b"weights"
