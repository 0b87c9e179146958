"""An upload is in the store whole and named, or not at all."""

import fcntl
import hashlib
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.server import PATIENCE
from tests.support.stores import contents_of, files_of, put, staged
from vgfserve.errors import LimitError, PreconditionError
from vgfserve.store import blobs
from vgfserve.store.references import Reference
from vgfserve.store.staging import Announced, Staging
from vgfserve.store.store import Store

DIES_AT_A_SYNC = """
import os, pathlib, sys
from tests.support.stores import put
from vgfserve.store.store import Store

store, calls = Store(pathlib.Path(sys.argv[1]), 1000), iter(range(100))
os.fsync = lambda _: next(calls) == int(sys.argv[2]) and os._exit(9)
put(store, b"new", "m")
"""


def test_nothing_shows_before_the_commit_or_stays_without_one(store, replica):
    put(store, b"old", "m")
    before = files_of(store.root)
    with staged(store, b"new", b"module"):
        assert len(replica.manifests.digests()) == len(replica.blobs.sizes()) == 1
    assert files_of(store.root) == before


def test_a_version_that_is_taken_is_refused_before_anything_is_stored(store):
    put(store, b"old", "m")
    before = files_of(store.root)
    with pytest.raises(PreconditionError, match="never change"):
        put(store, b"new", "m", version=1)
    assert files_of(store.root) == before


@pytest.mark.parametrize("sync", range(7))
def test_a_crash_at_any_step_leaves_the_model_named_or_gone(store, sync, pytestconfig):
    put(store, b"old", "m")
    command = [sys.executable, "-c", DIES_AT_A_SYNC, store.root, str(sync)]
    assert subprocess.run(command, cwd=pytestconfig.rootpath, check=False).returncode == 9
    after = Store(store.root, 1000)
    named = {record.digest for record in after.names.records()}
    assert after.manifests.digests() == set(after.blobs.sizes()) == named
    assert not files_of(store.root / "incoming")


def test_another_replicas_delete_cannot_take_a_file_that_was_not_sent_again(store, replica):
    digest = put(store, b"weights", "old").digest
    with staged(store, digest) as staging:
        assert replica.delete(Reference("old")) == {digest}
        assert not files_of(store.root / "blobs")
        staging.commit("new")
    assert contents_of(replica, replica.find(Reference("new")).digest) == b"weights"
    assert not files_of(store.root / "incoming")


def test_a_file_that_is_not_sent_again_is_counted_once(store, replica):
    with staged(store, put(store, bytes(600), "kept").digest):
        replica.reserve(400).close()
        with pytest.raises(LimitError):
            replica.reserve(401)


def test_a_file_that_is_absent_or_damaged_is_asked_for(store):
    damaged, absent = put(store, b"weights").digest, "sha256:" + hashlib.sha256(b"x").hexdigest()
    store.blobs.path(damaged).write_bytes(b"weighs")
    staging = Staging(store, [Announced(7, damaged, False), Announced(1, absent, False)], ["kernel"])
    assert staging.begin() == [damaged, absent]
    staging.close()


def test_a_file_is_hashed_as_it_arrives_and_again_only_once_it_has_changed(store, monkeypatch):
    hashed = []
    monkeypatch.setattr(blobs, "_hash", lambda file, real=blobs._hash: hashed.append(file) or real(file))
    record = put(store, b"weights", "one")
    put(store, record.digest, "two")
    store.check(record)
    assert contents_of(store, record.digest) == b"weights"
    assert not hashed

    copy = store.root / "copy"
    copy.write_bytes(b"weights")
    copy.replace(store.blobs.path(record.digest))
    store.check(record)
    store.check(record)
    assert len(hashed) == 1


def test_a_borrowed_file_is_not_swept_though_a_replica_has_just_replaced_it(store, replica, monkeypatch):
    digest, take_lock = put(store, b"weights").digest, store._changing

    def lose_the_race_for_the_lock():
        put(replica, b"weights")
        return take_lock()

    monkeypatch.setattr(store, "_changing", lose_the_race_for_the_lock)
    with staged(store, digest) as staging:
        monkeypatch.undo()
        replica.reserve(1).close()
        assert staging.commit("new").digest == digest


def test_a_file_that_an_older_replica_is_still_uploading_is_asked_for_and_not_waited_for(store):
    digest = put(store, b"weights").digest
    staging = Staging(store, [Announced(7, digest, False)], [])
    with ThreadPoolExecutor(1) as thread, store.blobs.path(digest).open("rb") as theirs:
        fcntl.flock(theirs, fcntl.LOCK_EX)  # it keeps this until it has had the store's lock, to add the name
        assert thread.submit(staging.begin).result(PATIENCE) == [digest]
    staging.close()
