import subprocess
import sys

import numpy as np
import pytest
import tritonclient.grpc as triton
from tritonclient.grpc import service_pb2
from tritonclient.utils import InferenceServerException

from tests.support.stand_in import running_stand_in
from tests.support.stand_in_models import (
    absolute,
)
from tests.support.stand_in_programs import counter, mirror
from vgfserve.frontend.kserve._generated import inference_pb2


def test_health_metadata_and_configuration(client):
    assert client.is_server_live()
    assert client.is_server_ready()
    assert [client.is_model_ready(*model) for model in (["abs"], ["abs", "2"], ["no"])] == [
        True,
        False,
        False,
    ]
    assert {"statistics", "system_shared_memory"} <= set(client.get_server_metadata().extensions)
    metadata = client.get_model_metadata("abs")
    assert metadata.versions == ["1"]
    assert [(each.name, each.datatype, each.shape) for each in metadata.inputs] == [
        ("input_0", "INT32", [-1, 4])
    ]
    config = client.get_model_config("abs", as_json=True)["config"]
    assert config["max_batch_size"] > 1
    assert config["output"] == [{"name": "output_0", "data_type": "TYPE_INT32", "dims": ["4"]}]
    assert "dynamic_batching" in config


def test_statistics_count_requests_rows_and_batches(client):
    client.load_model("counted", config="{}", files={"file:1/model.vgf": absolute((2,))})
    x = triton.InferInput("input_0", [3, 2], "INT32").set_data_from_numpy(np.ones((3, 2), np.int32))
    client.infer("counted", [x])
    (counted,) = client.get_inference_statistics("counted").model_stats
    assert (counted.version, counted.inference_count, counted.inference_stats.queue.count) == ("1", 3, 1)
    assert counted.execution_count == sum(batch.compute_infer.count for batch in counted.batch_stats) > 0
    assert counted in client.get_inference_statistics().model_stats


def test_load_unload_and_index(client):
    def index():
        return [
            (m.version, m.state) for m in client.get_model_repository_index().models if m.name == "loaded"
        ]

    client.load_model("loaded", config="{}", files={"file:3/model.vgf": absolute((3,))})
    assert index() == [("3", "READY")]
    client.unload_model("loaded")
    assert (index(), client.is_model_ready("loaded")) == ([("3", "UNAVAILABLE")], False)
    client.load_model("loaded")
    assert client.is_model_ready("loaded")
    with pytest.raises(InferenceServerException, match="file:1/model"):
        client.load_model("loaded", config="{}", files={"file:../../model.vgf": b""})
    with pytest.raises(InferenceServerException, match="NOT_FOUND"):
        client.load_model("nothing")


def test_roles_uploads_and_shared_memory_are_the_operators_choice(tmp_path):
    options = ("--run-token", "run-token", "--manage-token", "manage-token", "--uploads", "none")
    run, manage = ({"authorization": f"Bearer {role}-token"} for role in ("run", "manage"))
    load = {"model_name": "m", "config": "{}", "files": {"file:1/model.vgf": absolute()}}
    with (
        running_stand_in(tmp_path, *options) as server,
        triton.InferenceServerClient(server.address) as client,
    ):
        assert "system_shared_memory" not in client.get_server_metadata(run).extensions
        for action, message in [
            (lambda: client.infer("m", []), "UNAUTHENTICATED"),
            (lambda: client.load_model(**load, headers=run), "PERMISSION_DENIED"),
            (lambda: client.unload_model("m", headers=run), "PERMISSION_DENIED"),
            (lambda: client.load_model(**load, headers=manage), "--uploads"),
            (lambda: client.register_system_shared_memory("r", "/r", 16, headers=manage), "--shared-memory"),
        ]:
            with pytest.raises(InferenceServerException, match=message):
                action()


def test_every_field_matches_tritons():
    def layout(field):
        kind = field.message_type or field.enum_type
        return field.number, field.type, field.is_repeated, kind and kind.full_name

    theirs, messages = service_pb2.DESCRIPTOR.pool, [*inference_pb2.DESCRIPTOR.message_types_by_name.values()]
    for message in messages:
        messages += message.nested_types
        for field in message.fields:
            assert layout(field) == layout(theirs.FindFieldByName(field.full_name)), field.full_name
    for value in inference_pb2.DataType.DESCRIPTOR.values:
        assert (
            theirs.FindEnumTypeByName("inference.DataType").values_by_name[value.name].number == value.number
        )


@pytest.mark.parametrize("order", [1, -1])
def test_tritonclient_imports_beside_us_in_either_order(order):
    modules = ", ".join(["tritonclient.grpc", "vgfclient", "vgfserve.frontend.kserve"][::order])
    result = subprocess.run([sys.executable, "-c", f"import {modules}"], capture_output=True, check=False)
    assert (result.returncode, result.stderr) == (0, b"")


def test_a_program_is_described_as_run_takes_it(server, client):
    with server.client() as own:
        own.upload(mirror(("int64", []), ("bool", [2])), "mirror")
        own.upload(counter(), "counter")
    inputs = client.get_model_metadata("mirror").inputs
    assert [(x.name, x.datatype, x.shape) for x in inputs] == [
        ("input_0", "INT64", [-1]),
        ("input_1", "BOOL", [-1, 2]),
    ]
    assert not client.get_model_metadata("counter").inputs
    with pytest.raises(InferenceServerException, match="no 'forward' to run"):
        client.infer("counter", [])
