"""The options of `vgf-serve serve`."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
import typer

from vgfserve.cli.serve import _size, serve
from vgfserve.protocol.listener import Address


@pytest.fixture(scope="module")
def options():
    app = typer.Typer(add_completion=False)
    app.command()(serve)
    return {option.opts[0]: option for option in typer.main.get_command(app).params}


def test_the_page_on_configuration_has_every_option_with_its_default(options):
    page = (Path(__file__).parents[2] / "docs" / "configuration.md").read_text()
    documented = dict(re.findall(r"^\| `(--[\w-]+)[^`]*` \|([^|]*)\|", page, re.MULTILINE))
    assert documented.keys() == options.keys()
    for name, option in options.items():
        if option.default:
            assert documented[name].strip(" `") == str(option.default), name


def test_every_option_is_also_a_variable(options):
    for name, option in options.items():
        assert option.envvar == "VGF_SERVE" + name[1:].upper().replace("-", "_")


def test_both_ports_are_on_loopback_by_default(options):
    assert all(Address.parse(options[name].default).is_loopback for name in ("--listen", "--metrics-listen"))


@pytest.mark.parametrize(
    ("text", "size"), [("1000", 1000), ("500MB", 500_000_000), ("2gib", 2 << 30), (" 1.5 Ki ", 1536)]
)
def test_sizes_as_people_type_them(text, size):
    assert _size(text) == size


@pytest.mark.parametrize("text", ["", "-1", "1,5GB", "2 GiBs"])
def test_what_is_no_size_is_refused(text):
    with pytest.raises(typer.BadParameter, match="such as"):
        _size(text)


@pytest.mark.parametrize("option", ["--store", "--models", "--cache-dir"])
def test_a_url_is_not_taken_for_a_folder(tmp_path, option):
    command = [
        sys.executable,
        "-m",
        "vgfserve.cli",
        "serve",
        "--listen",
        "127.0.0.1:0",
        option,
        "gs://bucket.invalid/x",
    ]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60, check=False)
    taken = "a folder or an s3:// URL" if option == "--models" else "a folder, not a URL"
    assert result.stderr == f"error: {option} takes {taken}; gs:// is not supported\n"
    assert not list(tmp_path.iterdir())
