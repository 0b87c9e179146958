"""Starts a real server, in a process of its own, on free loopback ports."""

import json
import os
import re
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc
from prometheus_client.parser import text_string_to_metric_families

from tests.support.children import children_of
from vgfclient import Client

PATIENCE = 60  # seconds; only a broken test waits this long


def wait_until(condition, what="the condition"):
    """Returns the condition's first true value."""
    start = time.monotonic()
    while not (value := condition()):
        waited = time.monotonic() - start
        assert waited < PATIENCE, f"gave up waiting for {what}"
        time.sleep(min(0.02 + waited / 10, 0.2))  # asking takes CPU time from what is awaited
    return value


class Server:
    def __init__(self, folder, arguments, prelude="", environment=None):
        folder.mkdir(parents=True, exist_ok=True)
        self.store = folder / "store"
        self._log_path = folder / "server.log"
        # Of two equal options the later counts, so `arguments` override these.
        command = [
            *(sys.executable, "-c", f"{prelude}\nfrom vgfserve.cli import main\nmain()", "serve"),
            *("--listen", "127.0.0.1:0", "--metrics-listen", "127.0.0.1:0", "--log-format", "json"),
            *("--store", self.store, "--cache-dir", folder / "cache", "--front-ends", 1, *arguments),
        ]
        # Matrices that a CPU emulates are slow, and the compiler's tests cover them.
        variables = os.environ | {"VGF_COOPERATIVE_MATRIX": "auto"} | (environment or {})
        with self._log_path.open("w") as log:
            self.process = subprocess.Popen(list(map(str, command)), stdout=log, stderr=log, env=variables)

    def wait_until_listening(self):
        wait_until(lambda: self.events("listening") or self.process.poll() is not None, "the server")
        assert self.events("listening"), self.log()
        event = self.events("listening")[0]
        self.address, self.metrics_address = event["address"], event.get("metrics")
        self.http_address = event.get("http")

    def log(self):
        return self._log_path.read_text()

    def events(self, message):
        found = []
        for line in self.log().splitlines():
            with suppress(ValueError):  # drivers print too
                found.append(json.loads(line))
        return [event for event in found if isinstance(event, dict) and event.get("message") == message]

    def client(self, **options):
        return Client(self.address, **options)

    def metrics_text(self):
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"http://{self.metrics_address}/metrics", timeout=PATIENCE) as response:
            return response.read().decode()

    def metric(self, name, /, **labels):
        """The sum of the samples that have these labels."""
        lines = [line for line in self.metrics_text().splitlines() if line.startswith(name)]  # quick to parse
        return sum(
            sample.value
            for family in text_string_to_metric_families("\n".join(lines))
            for sample in family.samples
            if sample.name == name and labels.items() <= sample.labels.items()
        )

    def health(self, service=""):
        with grpc.insecure_channel(self.address) as channel:
            request = health_pb2.HealthCheckRequest(service=service)
            response = health_pb2_grpc.HealthStub(channel).Check(request, timeout=PATIENCE)
        return response.ServingStatus.Name(response.status)

    @property
    def supervisor(self):
        return self.process.pid

    def children(self, package):
        """The ids of each "engine", or each "frontend"."""
        return children_of(self.supervisor, f"vgfserve.{package}")

    def tree(self):
        """The ids of all its processes."""
        pids = [self.process.pid]
        for pid in pids:
            pids += children_of(pid)
        return pids

    def resident_bytes(self):
        """Without compile workers."""
        pids = self.supervisor, *children_of(self.supervisor)
        return sum(
            1024 * int(re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1])
            for pid in pids
        )

    def kill(self):
        self.process.kill()
        self.process.wait()


@contextmanager
def running_server(folder, *arguments, prelude="", environment=None):
    """`arguments` go to `vgf-serve serve`. `prelude` is Python that the supervisor runs first."""
    server = Server(folder, arguments, prelude, environment)
    try:
        server.wait_until_listening()
        yield server
        assert not re.search("VUID-|SYNC-HAZARD", server.log()), "the validation layer reported a fault"
    except BaseException:
        print(server.log()[-8000:])
        raise
    finally:
        server.kill()
