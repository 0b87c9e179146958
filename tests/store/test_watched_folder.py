import errno
import os
from pathlib import Path

import pytest

from vgfserve.store.watched_folder import WatchedFolder


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def test_each_layout_in_any_letter_case(tmp_path):
    expected = {("a.b", 1): ["a.b.VGF"], ("c", 1): ["c/Model.pte", "c.vgf"], ("d", 12): ["d/12/model.vgf"]}
    touch(tmp_path, *(name for names in expected.values() for name in names))
    touch(tmp_path, ".e.vgf", "f/.1/model.vgf", "g/1/2/model.vgf", "d/config.pbtxt", "h.vgf/readme")
    found = WatchedFolder(tmp_path).scan()
    assert {
        key: [str(Path(f.path).relative_to(tmp_path)) for f in files] for key, files in found.items()
    } == expected


def test_a_link_to_a_folder_is_followed_and_a_change_is_seen(tmp_path):
    touch(tmp_path, "elsewhere/1/model.vgf", "models/.keep")
    (tmp_path / "models" / "linked").symlink_to(tmp_path / "elsewhere")
    folder = WatchedFolder(tmp_path / "models")
    before = folder.scan()
    assert list(before) == [("linked", 1)]
    assert folder.scan() == before
    (tmp_path / "elsewhere/1/model.vgf").write_bytes(b"x")
    assert folder.scan() != before


def test_a_folder_that_is_gone_is_an_error_and_not_an_empty_one(tmp_path):
    with pytest.raises(FileNotFoundError):
        WatchedFolder(tmp_path / "unmounted").scan()


def test_a_subfolder_that_fails_to_be_read_keeps_its_files_and_hides_no_other(tmp_path, monkeypatch):
    def scandir(path, real=os.scandir):
        if path.endswith("flaky/2"):
            raise OSError(errno.EIO, "Input/output error")
        return real(path)

    touch(tmp_path, "flaky/1/model.vgf", "flaky/2/model.vgf", "flaky/20/model.vgf")
    (tmp_path / "loop").symlink_to("loop")
    folder = WatchedFolder(tmp_path)
    before = folder.scan()
    monkeypatch.setattr(os, "scandir", scandir)
    assert folder.scan() == before
    touch(tmp_path, "new.vgf")
    (tmp_path / "flaky/20/model.vgf").unlink()
    assert set(folder.scan()) == {("flaky", 1), ("flaky", 2), ("new", 1)}
