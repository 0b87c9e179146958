"""Starts processes that run the release's code, or today's, whichever of them the tests imported."""

import json
import os
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PATIENCE = 60  # seconds; only a broken test waits this long
MANAGE_TOKEN, RUN_TOKEN = "may-manage", "may-run"


def wait_until(condition, what):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02)
    return value


@dataclass(frozen=True)
class Installation:
    server_folder: Path  # holds vgfserve
    client_folder: Path  # holds vgfclient
    program: Path  # vgf-serve

    def start(self, *arguments, **options):
        """Starts Python. PYTHONPATH outranks the editable install, and passes on to the server's children."""
        variables = {name: value for name, value in os.environ.items() if not name.startswith("VGF_")}
        variables["PYTHONPATH"] = f"{self.server_folder}{os.pathsep}{self.client_folder}"
        return subprocess.Popen([sys.executable, *map(str, arguments)], cwd=ROOT, env=variables, **options)

    def python(self, *arguments):
        with self.start(*arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
            try:
                output, errors = process.communicate(timeout=PATIENCE)
            finally:
                process.kill()
        return subprocess.CompletedProcess(arguments, process.returncode, output, errors)

    def checked(self):
        """A package that is missing here would silently come from the editable install."""
        result = self.python("-c", "import vgfserve as s, vgfclient as c; print(*s.__path__, *c.__path__)")
        expected = f"{self.server_folder / 'vgfserve'} {self.client_folder / 'vgfclient'}"
        assert result.stdout.strip() == expected, f"expected {expected}, got {result.stdout}{result.stderr}"
        return self

    @contextmanager
    def serving(self, folder, *arguments):
        """A server on free loopback ports. Those given one folder share its store and its cache."""
        folder.mkdir(exist_ok=True)
        log_path = folder / f"server-{len(list(folder.glob('*.log')))}.log"
        with log_path.open("w") as log:
            process = self.start(
                *(self.program, "serve", "--listen", "127.0.0.1:0", "--metrics-listen", "127.0.0.1:0"),
                *("--store", folder / "store", "--cache-dir", folder / "cache", "--log-format", "json"),
                *arguments,
                stdout=log,
                stderr=log,
            )
        try:
            yield Server(process, log_path)
            assert "Traceback" not in log_path.read_text()
        except BaseException:
            print(log_path.read_text()[-8000:])
            raise
        finally:
            process.terminate()
            try:
                process.wait(PATIENCE)
            finally:
                process.kill()


class Server:
    def __init__(self, process, log_path):
        self.process, self._log_path = process, log_path
        event = wait_until(self._listening, "the server")
        self.address, self._metrics_address = event["address"], event["metrics"]
        wait_until(lambda: "\nvgf_ready 1" in self.scrape(), "the server to be ready")

    def scrape(self):
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"http://{self._metrics_address}/metrics", timeout=PATIENCE) as response:
            return response.read().decode()

    def _listening(self):
        assert self.process.poll() is None, "the server ended before it listened"
        for line in self._log_path.read_text().splitlines():
            with suppress(ValueError):  # drivers print too
                if (event := json.loads(line))["message"] == "listening":
                    return event
        return None
