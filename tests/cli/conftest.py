import json
import sys

import numpy as np
import pytest

from tests.support import toys
from tests.support.server import running_server
from vgfserve.cli import main


@pytest.fixture(scope="package")
def server(tmp_path_factory):
    with running_server(tmp_path_factory.mktemp("commands")) as server:
        yield server


@pytest.fixture
def cli(server, tmp_path, monkeypatch, capsys):
    """Runs a command line in this process, and returns its output, or the message that it failed with.

    `cli.printed` has the `out` and `err` of the last one.
    """
    monkeypatch.chdir(tmp_path)
    (tmp_path / "pair.vgf").write_bytes(toys.sum_and_difference())
    np.save("a.npy", np.int32([5, 6, 7, 8]))
    np.save("b.npy", np.int32([1, 1, 1, 1]))

    def run(line, *, fails=False, remote=True):
        monkeypatch.setattr(sys, "argv", ["vgf-serve", *line.split()])
        monkeypatch.setenv("VGF_SERVER", server.address if remote else "")
        with pytest.raises(SystemExit) as caught:
            main()
        run.printed = capsys.readouterr()
        assert bool(caught.value.code) == fails, caught.value.code
        if fails:
            return caught.value.code
        return json.loads(run.printed.out) if "--json" in line else run.printed.out

    return run
