"""What a listing costs, and what it survives."""

import pytest
import tritonclient.grpc as triton

from tests.support.served import add
from tests.support.stand_in import running_stand_in
from tests.support.stand_in_models import adder
from tests.support.stores import put
from vgfserve.store.store import Store
from vgfserve.supervisor.statistics import MAX_LABELS

COUNT = MAX_LABELS + 20
# Notes each file of the store that the server opens.
AUDIT = """
import os, sys
log = os.open({!r}, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
sys.addaudithook(lambda event, a: event == "open" and "/store/" in str(a[0]) and os.write(log, b"x"))
"""


@pytest.fixture
def server(tmp_path):
    store = Store(tmp_path / "store", 1 << 30)
    for number in range(COUNT):
        put(store, adder(number), f"model{number}")
    with running_stand_in(tmp_path, prelude=AUDIT.format(str(tmp_path / "opened"))) as server:
        yield server


def test_a_model_is_read_for_the_first_listing_alone_and_never_loaded(server, tmp_path):
    def cost():
        return (tmp_path / "opened").stat().st_size, server.faults.count("describes")

    with server.client() as client, triton.InferenceServerClient(server.address) as other:
        first = client.list_models()
        opened, described = cost()
        assert opened > len(first) == described == COUNT
        assert client.list_models() == first
        assert len(other.get_model_repository_index().models) == COUNT
        assert len(other.get_inference_statistics().model_stats) == COUNT
    assert cost() == (opened, described)
    assert server.metric("vgf_cache_models") == 0


def test_labels_go_to_the_models_in_use(server):
    with server.client() as client:
        for model in client.list_models():
            client.get_model(model.name)
        for number in range(COUNT - 3, COUNT):
            assert add(client, f"model{number}") == number
            assert server.metric("vgf_requests_total", model=f"model{number}", status="OK") == 1


def test_damage_after_a_listing_shows_in_the_next_and_spoils_no_other_entry(server):
    with server.client() as client:
        files = {model.name: model.digest.removeprefix("sha256:") for model in client.list_models()}
        (server.store / "blobs" / files["model0"]).write_bytes(b"damaged")
        (server.store / "blobs" / files["model1"]).unlink()
        (server.store / "models" / files["model2"]).write_bytes(b"{")
        (server.store / "models" / files["model3"]).unlink()
        (server.store / "names" / "model4" / "1").write_bytes(b"\xff" * 72)
        broken = {model.name for model in client.list_broken_models()}
        assert broken == {f"model{number}" for number in range(5)}
        assert {model.name for model in client.list_models() if model.name} == files.keys() - broken
