import os
import uuid
from pathlib import Path

import numpy as np
import pytest
import tritonclient.grpc as triton
from tritonclient.utils import InferenceServerException

from tests.support.stand_in_models import (
    absolute,
)
from vgfclient import Client

SIZE, REGION_OFFSET = 1 << 20, 8


@pytest.fixture
def path():
    path = Path("/dev/shm", f"vgf-test-{uuid.uuid4()}")
    yield path
    path.unlink(missing_ok=True)


@pytest.fixture
def region(client, path):
    path.write_bytes(bytes(REGION_OFFSET + SIZE))
    client.register_system_shared_memory("region", f"/{path.name}", SIZE, REGION_OFFSET)
    yield path
    client.unregister_system_shared_memory()


def infer(client, model="abs", length=4, source=0, target=SIZE // 2, target_size=None):
    x = triton.InferInput("input_0", [length], "INT32").set_shared_memory("region", 4 * length, source)
    y = triton.InferRequestedOutput("output_0")
    y.set_shared_memory("region", target_size or 4 * length, target)
    return client.infer(model, [x], outputs=[y])


@pytest.mark.parametrize("length", [4, 100_000])
def test_tensors_pass_through_a_region(server, client, region, length):
    with Client(server.address) as ours:
        model = ours.upload(absolute((length,)))
    memory = np.memmap(region, np.int32, offset=REGION_OFFSET)
    memory[2 : 2 + length] = -np.arange(length)
    infer(client, model.digest, length, source=8)
    assert np.array_equal(memory[SIZE // 8 :][:length], np.arange(length))


def test_inputs_may_be_mixed_with_raw_ones(client, region):
    np.memmap(region, np.int32, offset=REGION_OFFSET)[:4] = 10
    shared = triton.InferInput("input_0", [4], "INT32").set_shared_memory("region", 16)
    raw = triton.InferInput("input_1", [4], "INT32").set_data_from_numpy(np.int32([1, 2, 3, 4]))
    assert client.infer("pair", [shared, raw]).as_numpy("output_1").tolist() == [9, 8, 7, 6]


def test_status_and_unregister(client, region):
    assert client.get_system_shared_memory_status().regions["region"].byte_size == SIZE
    with pytest.raises(InferenceServerException, match="already registered"):
        client.register_system_shared_memory("region", region.name, 16)
    client.unregister_cuda_shared_memory()
    client.unregister_system_shared_memory("region")
    assert not client.get_system_shared_memory_status().regions
    with pytest.raises(InferenceServerException, match="no shared-memory region"):
        infer(client)


@pytest.mark.parametrize(
    "place", [{"source": SIZE - 15}, {"source": -8}, {"target": SIZE}, {"target_size": 15}]
)
def test_a_tensor_must_fit_its_region(client, region, place):
    with pytest.raises(InferenceServerException, match=r"INVALID_ARGUMENT.*region"):
        infer(client, **place)


@pytest.mark.parametrize("size", [0, 100], ids=["input", "output"])
def test_a_truncated_region_fails_only_its_request(client, region, size):
    os.truncate(region, size)
    with pytest.raises(InferenceServerException, match="INVALID_ARGUMENT"):
        infer(client)
    assert client.is_server_live()
    assert region.stat().st_size == size


def test_a_key_reaches_only_shared_memory(client, path, tmp_path):
    outside = tmp_path / "outside"
    outside.write_bytes(bytes(16))
    path.symlink_to(outside)
    for key in (f"../..{outside}", str(outside), path.name, "..", "", "a\0b"):
        with pytest.raises(InferenceServerException, match="INVALID_ARGUMENT"):
            client.register_system_shared_memory("region", key, 16)
    path.unlink()
    path.write_bytes(bytes(15))
    with pytest.raises(InferenceServerException, match="has 15 bytes"):
        client.register_system_shared_memory("region", path.name, 16)
