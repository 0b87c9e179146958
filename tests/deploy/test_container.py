"""The server as the Deployment runs it, with bubblewrap in place of a container engine.

It has the Dockerfile's variables, the Deployment's arguments and mounts, and the host's programs.
"""

import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from shutil import which
from urllib.request import ProxyHandler, build_opener

import numpy as np
import pytest

from tests.support.children import children_of
from tests.support.served import add, shader
from tests.support.server import PATIENCE, Server, wait_until
from tests.support.tosa import Graph, convert

ROOT = Path(__file__).resolve().parents[2]
DOCKERFILE = (ROOT / "deploy/Dockerfile").read_text()
DEPLOYMENT = (ROOT / "deploy/kubernetes/deployment.yaml").read_text()
USER = re.search(r"runAsUser: (\d+)", DEPLOYMENT)[1]
SHM_BYTES = 64 << 20
TOKEN = "manage-token"
# The network stays the host's, so that the test can reach the server.
ISOLATION = [
    *("--unshare-user", "--uid", USER, "--gid", USER, "--cap-drop", "ALL"),
    *("--unshare-pid", "--as-pid-1", "--unshare-ipc", "--die-with-parent"),
]
KERNEL_MOUNTS = ["--proc", "/proc", "--dev", "/dev", "--size", str(SHM_BYTES), "--tmpfs", "/dev/shm"]


def mounts(folder):
    """bwrap's options for a read-only root, with each of the Deployment's volumes kept in `folder`."""
    options = [*KERNEL_MOUNTS, "--remount-ro", "/dev"]
    # A mount point cannot be made in a read-only folder, so /etc and /var are new ones.
    for path in (*Path("/").iterdir(), *Path("/etc").iterdir()):
        if path.parent != Path("/") or path.name not in ("dev", "etc", "proc", "tmp", "var"):
            options += ["--ro-bind-try", path, path]
    for name, path, read_only in re.findall(
        r"name: (\w+)\s+mountPath: (\S+)(\s+readOnly: true)?", DEPLOYMENT
    ):
        (folder / name).mkdir(exist_ok=True)
        options += ["--ro-bind" if read_only else "--bind", folder / name, path]
    for path in (ROOT, Path(sys.prefix).resolve(), Path(sys.base_prefix).resolve()):  # which may be in /tmp
        options += ["--ro-bind", path, path]
    return [*options, "--remount-ro", "/", "--chdir", "/"]


class Container(Server):
    """`process` is bwrap, which passes on the server's exit status. Process ids are the host's."""

    def __init__(self, folder):
        self._log_path = folder / "server.log"
        (folder / "tokens").mkdir()
        (folder / "tokens/run").write_text("run-token")
        (folder / "tokens/manage").write_text(TOKEN)
        variables = dict(re.findall(r"\b((?:VGF|XDG)_\w+)=(\S+)", DOCKERFILE))
        variables["HOME"] = re.search(r"--home-dir (\S+)", DOCKERFILE)[1]
        for name, value in os.environ.items():  # what finds the host's programs and driver
            if name in ("PATH", "PYTHONPATH", "LD_LIBRARY_PATH", "VK_DRIVER_FILES"):
                variables[name] = value
        command = [
            *(which("bwrap"), *ISOLATION, *mounts(folder)),
            *(sys.executable, "-c", "from vgfserve.cli import main; main()", "serve"),
            *re.findall(r"^ +- (--\S+)", DEPLOYMENT, re.MULTILINE),
            # Of two equal options the later counts.
            *("--listen=127.0.0.1:0", "--http-listen=127.0.0.1:0", "--metrics-listen=127.0.0.1:0"),
            *("--device=cpu", "--uploads=all"),
        ]
        with self._log_path.open("w") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log, env=variables)

    @property
    def supervisor(self):
        (pid,) = children_of(self.process.pid)
        return pid

    def states(self):
        """That of each process in its own /proc, such as "Z" for a zombie."""
        found = []
        for path in Path(f"/proc/{self.supervisor}/root/proc").glob("[0-9]*/stat"):
            with suppress(OSError):
                found.append(path.read_text().rpartition(")")[2].split()[0])
        return found

    def writable_mounts(self):
        lines = Path(f"/proc/{self.supervisor}/mounts").read_text().splitlines()
        options = {path: options.split(",") for _, path, _, options, *_ in map(str.split, lines)}
        return {path for path in options if "rw" in options[path]}


@pytest.fixture
def container(tmp_path):
    if not which("bwrap"):
        pytest.skip("bubblewrap is not installed; .ci/check-deploy installs it, and runs this test")
    command = ["bwrap", *ISOLATION, "--ro-bind", "/", "/", *KERNEL_MOUNTS, "true"]
    trial = subprocess.run(command, capture_output=True, text=True, check=False)
    if trial.returncode:
        pytest.skip(f"bubblewrap cannot make the namespaces here: {trial.stderr.strip()}")
    server = Container(tmp_path)
    try:
        server.wait_until_listening()
        yield server
    finally:
        server.kill()
        print(server.log()[-8000:])


def assert_confined(container):
    process = Path(f"/proc/{container.supervisor}")
    status = dict(line.split(":", 1) for line in (process / "status").read_text().splitlines())
    assert status["NSpid"].split()[-1] == "1"
    assert [int(status[field], 16) for field in ("CapPrm", "CapEff", "NoNewPrivs")] == [0, 0, 1]
    assert (process / "uid_map").read_text().split()[::2] == [USER, "1"]
    folders = {path for path in container.writable_mounts() if not path.startswith(("/dev/", "/proc"))}
    assert folders == {"/var/lib/vgf-serve", "/var/cache/vgf-serve", "/tmp"}
    shm = os.statvfs(process / "root/dev/shm")
    assert shm.f_blocks * shm.f_frsize == SHM_BYTES


def assert_serves_large_tensors(client):
    """Two inputs and two outputs, each as large as /dev/shm."""
    x = np.arange(SHM_BYTES // 4, dtype=np.int32).reshape(4096, -1)
    graph = Graph()
    a, b = graph.input(x.shape, "i32"), graph.input(x.shape, "i32")
    model = convert(graph.mlir(graph.op("add", [a, b], a.type), graph.op("sub", [a, b], a.type)))
    outputs = client.run(client.upload(model), {"input_0": x, "input_1": np.ones_like(x)})
    assert np.array_equal(outputs["output_0"], x + 1)
    assert np.array_equal(outputs["output_1"], x - 1)


def test_the_server_works_as_a_confined_first_process(container):
    assert_confined(container)
    assert len(container.children("frontend")) == container.metric("vgf_front_ends") == 2
    assert container.health() == container.health("liveness") == "SERVING"  # with no token
    for path in re.findall(r"path: (/\w+)", DEPLOYMENT):
        assert build_opener(ProxyHandler({})).open(f"http://{container.metrics_address}{path}").status == 200

    with container.client(token=TOKEN) as client:
        assert_serves_large_tensors(client)
        model = client.upload(shader("y[i] = x[i] + 7;"))
        assert add(client, model) == 7

        (engine,) = container.children("engine")
        workers = children_of(engine)
        assert workers, "the engine has no compile worker to leave behind"
        os.kill(engine, signal.SIGKILL)
        wait_until(lambda: container.events("engine replaced"), "a new engine")
        assert add(client, model, 1) == 8

    assert container.metric("vgf_engine_restarts_total") == container.metric("vgf_engine_up") == 1
    assert container.metric("vgf_front_end_restarts_total") == 0
    # A zombie keeps its folder in /proc.
    wait_until(lambda: not any(Path(f"/proc/{pid}").exists() for pid in (engine, *workers)), "the reaping")
    wait_until(lambda: "Z" not in container.states(), "the last zombie to be reaped")

    os.kill(container.supervisor, signal.SIGTERM)
    assert container.process.wait(PATIENCE) == 0
    assert not re.search("Traceback|Read-only file system", container.log())
