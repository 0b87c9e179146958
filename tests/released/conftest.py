"""Today's code beside the last release, which `.ci/run released` installs in the folder VGF_TEST_RELEASE."""

import os
import sysconfig
from pathlib import Path

import pytest

from tests.released.installation import MANAGE_TOKEN, ROOT, RUN_TOKEN, Installation
from tests.released.remote_client import client_process
from tests.support.toys import sum_and_difference

RELEASE = os.environ.get("VGF_TEST_RELEASE")
collect_ignore_glob = [] if RELEASE else ["test_*.py"]


@pytest.fixture(scope="session")
def release():
    if not RELEASE:  # pytest collects an ignored file that it is given by name
        pytest.skip("needs the release: use `.ci/run released`")
    folder = Path(RELEASE).resolve()
    return Installation(folder, folder, folder / "bin/vgf-serve").checked()


@pytest.fixture(scope="session")
def today():
    program = Path(sysconfig.get_path("scripts"), "vgf-serve")
    return Installation(ROOT / "server", ROOT / "client", program).checked()


@pytest.fixture(scope="session")
def released_client(release):
    """Call it with a server."""
    with client_process(release) as connect:
        yield connect


@pytest.fixture(scope="session")
def todays_client(today):
    with client_process(today) as connect:
        yield connect


def _shared_server(installation, folder):
    """It wants tokens, and its model folder holds "sums" and a broken file."""
    (models := folder / "models").mkdir()
    (models / "sums.vgf").write_bytes(sum_and_difference())
    (models / "broken.vgf").write_bytes(b"not a model")
    return installation.serving(
        folder,
        "--models",
        models,
        "--manage-token",
        MANAGE_TOKEN,
        "--run-token",
        RUN_TOKEN,
        "--max-tensor-bytes",
        "32MiB",
    )


@pytest.fixture(scope="session")
def released_server(release, tmp_path_factory):
    with _shared_server(release, tmp_path_factory.mktemp("released")) as server:
        yield server


@pytest.fixture(scope="session")
def todays_server(today, tmp_path_factory):
    with _shared_server(today, tmp_path_factory.mktemp("today")) as server:
        yield server
