"""A real object store on loopback, with dummy credentials."""

import os
import socket
import subprocess
from contextlib import suppress
from shutil import which

import pytest
from obstore.exceptions import GenericError
from obstore.store import S3Store

from tests.support.server import wait_until

BUCKET, USER, SECRET = "models", "dummy-user", "dummy-secret"


class Minio:
    def __init__(self, folder):
        (folder / "data" / BUCKET).mkdir(parents=True)
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            self.address = f"127.0.0.1:{probe.getsockname()[1]}"
        self._folder = folder

    def start(self):
        def answers():
            assert self.process.poll() is None, "minio has exited"
            with suppress(GenericError):
                return self.client().list_with_delimiter()

        command = ["minio", "server", "--quiet", "--address", self.address, "--certs-dir", "certs", "data"]
        variables = {"MINIO_ROOT_USER": USER, "MINIO_ROOT_PASSWORD": SECRET, "PATH": os.environ["PATH"]}
        variables |= {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off", "HOME": str(self._folder)}
        self.process = subprocess.Popen(command, cwd=self._folder, env=variables, stdout=subprocess.DEVNULL)
        wait_until(answers, "minio")

    def kill(self):
        self.process.kill()
        self.process.wait()

    def client(self):
        return S3Store(
            BUCKET,
            config={"aws_endpoint_url_s3": f"http://{self.address}"},
            access_key_id=USER,
            secret_access_key=SECRET,
            client_options={"allow_http": True},
            retry_config={"max_retries": 0},
        )


@pytest.fixture(scope="module")
def aws_variables():
    """Dummy credentials and a closed loopback port, in place of whatever the machine has. Servers inherit."""
    with pytest.MonkeyPatch.context() as patch, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        for name in list(os.environ):
            if name.startswith("AWS_") or name.lower().endswith("_proxy"):
                patch.delenv(name)
        patch.setenv("AWS_ACCESS_KEY_ID", USER)
        patch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
        patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{closed.getsockname()[1]}")
        yield


@pytest.fixture(scope="module")
def minio(aws_variables, tmp_path_factory):
    if not which("minio"):
        pytest.skip("minio is not installed")
    server = Minio(tmp_path_factory.mktemp("minio"))
    try:
        server.start()
        yield server
    finally:
        server.kill()
