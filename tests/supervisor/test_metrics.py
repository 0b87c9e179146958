from tests.support.served import add
from tests.support.server import wait_until
from tests.support.stand_in import running_stand_in
from tests.support.stand_in_models import adder

# Makes reading the server's counts an error on any thread but the event loop's.
LOOP_ONLY = """
import asyncio
from vgfserve.supervisor.statistics import Statistics
from vgfserve.supervisor.catalog import Catalog

def read(self, name):
    asyncio.get_running_loop()
    return object.__getattribute__(self, name)

Statistics.__getattribute__ = read
Catalog.folder_problems = property(lambda self: asyncio.get_running_loop() and {})
"""


def test_a_scrape_reads_nothing_that_the_event_loop_changes(tmp_path):
    with running_stand_in(tmp_path, prelude=LOOP_ONLY) as server, server.client() as client:
        add(client, client.upload(adder(1), "counted"))
        assert server.metric("vgf_requests_total", model="counted", status="OK") == 1


def test_a_model_shows_zeros_before_its_first_request(stand_in, stand_in_client):
    stand_in_client.upload(adder(1), "unused")
    assert 'vgf_requests_total{model="unused",status="OK"} 0.0' in stand_in.metrics_text()


def test_credentials_that_cannot_be_reloaded_show_until_they_are_mended(tmp_path):
    (token := tmp_path / "token").write_text("first")
    with running_stand_in(tmp_path, "--manage-token-file", token, "--poll-seconds", 0.02) as server:
        assert server.metric("vgf_credentials_problem") == 0
        token.unlink()
        wait_until(lambda: server.metric("vgf_credentials_problem") == 1)
        token.write_text("second")
        wait_until(lambda: server.metric("vgf_credentials_problem") == 0)
