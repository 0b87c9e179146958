"""A real server in all but its engine, for tests that need no device. It takes `stand_in_models`
and `stand_in_programs`.

The stand-in obeys these faults:
- "slow-device" holds every answer back, and counts "held-waits";
- "slow-build" holds warm-ups and the sizing of dynamic outputs back, and counts "held-builds";
- "no-memory" fails warm-ups, and "crash-warming" crashes the process in them;
- "lose-once" loses the device at the next request;
- "crash-DIGEST" crashes the process at each request for that model, and "hang-DIGEST" reports a hang;
- "no-device" keeps an engine from starting, and "other-device" gives it another device;
- "expire" expires all sequences whenever the status is read, as a scrape does;
- "record" records "requests", each with its inputs' bytes for its memory.
It always counts "submits" and "describes", and records "warmups", each with its digest, and "runs",
each as the engine's process id and the digest.
"""

import io
import pickle
from contextlib import contextmanager

import grpc
import pytest

from tests.support.children import in_children
from tests.support.faults import Faults
from tests.support.server import running_server
from tests.support.stand_in_models import adder

NO_DRIVER = {"VK_DRIVER_FILES": "/nonexistent"}


class StandInFaults(Faults):
    """Its `prelude` also puts the stand-in in the engine's place."""

    def __init__(self, folder):
        self.folder = folder / "faults"
        self.folder.mkdir(parents=True, exist_ok=True)  # a test may start a server again on the same folder
        start = f"from tests.support.stand_in_engine import serve; serve({str(self.folder)!r})"
        self.prelude = in_children("engine", start)

    def recorded(self, name):
        data = (self.folder / name).read_bytes() if self.is_set(name) else b""
        file, values = io.BytesIO(data), []
        while file.tell() < len(data):
            values.append(pickle.load(file))
        return values


@contextmanager
def running_stand_in(folder, *arguments, prelude="", environment=None):
    """As `running_server`. The server has `faults`."""
    faults = StandInFaults(folder)
    prelude, environment = f"{faults.prelude}\n{prelude}", NO_DRIVER | (environment or {})
    with running_server(folder, *arguments, prelude=prelude, environment=environment) as server:
        server.faults = faults
        yield server


@pytest.fixture(scope="package")
def stand_in(tmp_path_factory):
    """A server that tests share, with a watched `folder`, and `adder(1)` as "plus1"."""
    root = tmp_path_factory.mktemp("stand-in")
    (folder := root / "models").mkdir()
    with running_stand_in(root, "--models", folder, "--poll-seconds", 0.1, "--front-ends", 2) as server:
        server.folder = folder
        with server.client() as client:
            client.upload(adder(1), name="plus1")
        yield server
        assert "Traceback" not in server.log()


@pytest.fixture
def stand_in_client(stand_in):
    with stand_in.client() as client:
        yield client


@pytest.fixture
def stand_in_channel(stand_in):
    with grpc.insecure_channel(stand_in.address) as channel:
        yield channel
