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

from vgfclient import Client

PATIENCE = 60  # seconds; only a broken test waits this long


def wait_until(condition, what="the condition"):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02)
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
            *("--store", self.store, "--cache-dir", folder / "cache", *arguments),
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
        return sum(
            sample.value
            for family in text_string_to_metric_families(self.metrics_text())
            for sample in family.samples
            if sample.name == name and labels.items() <= sample.labels.items()
        )

    def health(self, service=""):
        with grpc.insecure_channel(self.address) as channel:
            request = health_pb2.HealthCheckRequest(service=service)
            response = health_pb2_grpc.HealthStub(channel).Check(request, timeout=PATIENCE)
        return response.ServingStatus.Name(response.status)

    def memory(self, field):
        """In bytes: "VmRSS" is resident now, and "VmHWM" its peak."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return 1024 * int(re.search(rf"{field}:\s*(\d+)", status)[1])

    def kill(self):
        self.process.kill()
        self.process.wait()


@contextmanager
def running_server(folder, *arguments, prelude="", environment=None):
    """`arguments` go to `vgf-serve serve`. `prelude` is Python that runs first, to plant a fault."""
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
