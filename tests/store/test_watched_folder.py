import asyncio
import errno
import os

import pytest

from vgfserve.store.local_folder import LocalFolder
from vgfserve.store.watched_folder import Layout


def scan(folder):
    models = Layout(folder.location).arrange(asyncio.run(folder.survey()).files)
    return {(name, n): files for name, model in models.items() for n, files in model.versions.items()}


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def test_each_layout_in_any_letter_case(tmp_path):
    expected = {("a.b", 1): ["a.b.VGF"], ("c", 1): ["c/Model.pte", "c.vgf"], ("d", 12): ["d/12/model.vgf"]}
    touch(tmp_path, *(name for names in expected.values() for name in names))
    touch(tmp_path, ".e.vgf", "f/.1/model.vgf", "g/1/2/model.vgf", "d/config.pbtxt", "h.vgf/readme")
    found = scan(LocalFolder(tmp_path))
    assert {key: [file.path for file in files] for key, files in found.items()} == expected


def test_a_link_to_a_folder_is_followed_and_a_change_is_seen(tmp_path):
    touch(tmp_path, "elsewhere/1/model.vgf", "models/.keep")
    (tmp_path / "models" / "linked").symlink_to(tmp_path / "elsewhere")
    folder = LocalFolder(tmp_path / "models")
    before = scan(folder)
    assert list(before) == [("linked", 1)]
    assert scan(folder) == before
    (tmp_path / "elsewhere/1/model.vgf").write_bytes(b"x")
    assert scan(folder) != before


def test_a_folder_that_is_gone_is_an_error_and_not_an_empty_one(tmp_path):
    with pytest.raises(FileNotFoundError):
        scan(LocalFolder(tmp_path / "unmounted"))


def test_a_subfolder_that_fails_to_be_read_keeps_its_files_and_hides_no_other(tmp_path, monkeypatch):
    def scandir(path, real=os.scandir):
        if path.endswith("flaky/2"):
            raise OSError(errno.EIO, "Input/output error")
        return real(path)

    touch(tmp_path, "flaky/1/model.vgf", "flaky/2/model.vgf", "flaky/20/model.vgf")
    (tmp_path / "loop").symlink_to("loop")
    folder = LocalFolder(tmp_path)
    before = scan(folder)
    monkeypatch.setattr(os, "scandir", scandir)
    assert scan(folder) == before
    touch(tmp_path, "new.vgf")
    (tmp_path / "flaky/20/model.vgf").unlink()
    assert set(scan(folder)) == {("flaky", 1), ("flaky", 2), ("new", 1)}


def test_other_files_go_to_their_model_and_a_misplaced_configuration_is_logged_once(tmp_path, caplog):
    touch(tmp_path, "m/1/model.vgf", "m/Config.pbtxt", "m/classes", "m/1/labels.txt", "m/1/notes.md", "n/a")
    touch(tmp_path, "config.pbtxt", "labels.txt", "m/1/config.pbtxt")
    files, layout = asyncio.run(LocalFolder(tmp_path).survey()).files, Layout("here")
    layout.arrange(files)
    (model,) = layout.arrange(files).values()
    assert set(model.others) == {"Config.pbtxt", "classes", "1/labels.txt", "1/config.pbtxt"}
    logged = [record.file for record in caplog.records]
    assert logged == ["here/config.pbtxt", "here/labels.txt", "here/m/1/config.pbtxt"]


@pytest.mark.parametrize("content", [b"ne", b"new", b"newer"])
def test_a_file_that_is_written_during_its_reading_is_an_error(tmp_path, content):
    async def read():
        (file,) = (await folder.survey()).files
        async for _ in folder.read(file):
            path.write_bytes(content)

    folder, path = LocalFolder(tmp_path), tmp_path / "m.vgf"
    path.write_bytes(b"old")
    os.utime(path, (1, 1))
    with pytest.raises(OSError, match="changed while it was being read"):
        asyncio.run(read())
