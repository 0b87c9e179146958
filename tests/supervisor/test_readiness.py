"""When broken models make a server not ready, and that it recovers by itself."""

import shutil

from tests.support.served import add
from tests.support.server import wait_until
from tests.support.stand_in import running_stand_in
from tests.support.stand_in_models import adder, shader_adder
from tests.support.stores import damage, place, put
from vgfserve.store.store import Store


def watching(root, *options):
    (root / "models").mkdir(exist_ok=True)
    return running_stand_in(root, "--models", root / "models", "--poll-seconds", 0.02, *options)


def becomes(server, health):
    wait_until(lambda: server.health() == health, health)


def test_a_server_is_not_ready_while_all_its_models_are_broken(tmp_path):
    store, file = Store(tmp_path / "store", 1 << 20), tmp_path / "models" / "m.vgf"
    put(store, adder(1))  # as an earlier run's copy of the folder's file would be
    place(file, b"junk")
    with watching(tmp_path) as server, server.client() as client:
        assert [model.name for model in client.list_broken_models()] == ["m"]
        assert server.health() == "NOT_SERVING"
        assert "m.vgf" in server.events("not ready")[0]["reason"]
        model = client.upload(shader_adder(2), "stored")
        assert server.health() == "SERVING"
        file.unlink()
        wait_until(lambda: not client.list_broken_models())

        store.quarantine.record(model.digest)
        becomes(server, "NOT_SERVING")
        store.quarantine.lift(model.digest)
        becomes(server, "SERVING")
        damage(server, model)
        becomes(server, "NOT_SERVING")
        client.delete_model("stored")
        assert server.health() == "SERVING", "it has no models, and no problems"

        shutil.rmtree(file.parent)
        becomes(server, "NOT_SERVING")
        with server.faults.during("slow-build"):
            place(file, adder(3))
            wait_until(lambda: "is loading" in server.events("not ready")[-1]["reason"])
            assert server.health() == "NOT_SERVING"
        becomes(server, "SERVING")


def test_strict_readiness_demands_every_model_but_not_their_source(tmp_path):
    folder = tmp_path / "models"
    place(folder / "m/1/model.vgf", adder(1))
    with watching(tmp_path, "--strict-readiness") as server, server.client() as client:
        becomes(server, "SERVING")
        for file in (folder / "m/2/model.vgf", folder / "m/config.pbtxt"):
            place(file, b"junk {")
            becomes(server, "NOT_SERVING")
            assert add(client, "m") == 1
            file.unlink()
            becomes(server, "SERVING")

        damage(server, client.upload(adder(2), "stored"))
        becomes(server, "NOT_SERVING")
        client.unload_model("stored")
        assert server.health() == "SERVING"

        folder.rename(tmp_path / "away")
        wait_until(lambda: server.events("cannot follow the model folder; what is served stays"))
        client.delete_model("stored")
        digest = client.upload(adder(3), "marker").digest
        damage(server, client.get_model(digest))
        becomes(server, "NOT_SERVING")
        client.delete_model("marker")  # which makes it judge again, during the outage
        assert (server.health(), add(client, "m")) == ("SERVING", 1)
