"""load, unload, pin and rollback; and how upload names a model, and delete asks."""

import io
import sys
from pathlib import Path

import pytest

from tests.support import toys
from vgfserve.cli.upload import _default_name


def status(cli, name):
    flags, listed = ("serving", "pinned", "unloaded"), cli("models --json")
    return [[flag for flag in flags if model[flag]] for model in listed if model["name"] == name]


def test_a_rollout_from_upload_to_unload(cli, tmp_path):
    (tmp_path / "conv" / "3").mkdir(parents=True)
    (tmp_path / "conv/3/model.vgf").write_bytes(toys.absolute())
    cli("upload pair.vgf --name conv")
    assert cli("upload conv/3/model.vgf --json")["name"] == "conv"
    assert "warning: its signature differs from that of conv:1" in cli.printed.err
    assert "Rolled back to conv:1" in cli("rollback conv")
    assert status(cli, "conv") == [["serving", "pinned"], []]
    assert "serving, pinned" in cli("models conv")
    cli("upload conv/3/model.vgf")
    assert "pinned to version 1" in cli.printed.err
    assert cli("pin conv:2 --json")["pinned"]
    assert "expected NAME:VERSION" in cli("pin conv", fails=True)
    assert "not pinned, and means conv:2" in cli("pin --clear conv")
    cli("unload conv")
    assert "unloaded" in cli("models")
    assert "there is no model 'conf'" in cli("unload conf", fails=True)
    assert cli("load conv") == "Loaded conv:2.\n"
    assert status(cli, "conv") == [[], ["serving"]]


def test_only_a_file_called_model_is_named_after_its_folder():
    names = {"conv/model.vgf": "conv", "/a/conv/03/Model.PTE": "conv", "conv/3/net.vgf": "net"}
    names |= dict.fromkeys(("model.vgf", "./model.vgf", "../model.vgf", "3/model.vgf", "/model.vgf"), "model")
    assert {path: _default_name(Path(path)) for path in names} == names


@pytest.mark.parametrize(
    ("line", "typed", "is_deleted"),
    [("asked", "y\n", True), ("asked", "\n", False), ("asked --yes", "", True), ("{}", "", True)],
)
def test_deleting_a_whole_name_asks_at_a_terminal(cli, monkeypatch, line, typed, is_deleted):
    version = cli("upload pair.vgf --name asked --json")["version"]
    monkeypatch.setattr(sys, "stdin", io.StringIO(typed))
    for stream in (sys.stdin, sys.stderr):
        monkeypatch.setattr(stream, "isatty", lambda: True)
    cli(f"delete {line.format(f'asked:{version}')}", fails=not is_deleted)
    assert ("Delete the only version of asked?" in cli.printed.err) == bool(typed)
    assert bool(status(cli, "asked")) != is_deleted
