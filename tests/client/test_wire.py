import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from google.protobuf.message import DecodeError

from vgfclient import _wire
from vgfclient._generated import workload_service_pb2 as pb

CHUNK = _wire.CHUNK_BYTES


def through_the_wire(arrays):
    request = pb.RunWorkloadRequest(id=7)
    raw = list(_wire.serialize(request, _wire.pack(arrays, request.inputs)))
    # Read by protobuf's own parser, as a client in another language would.
    messages = [pb.RunWorkloadRequest.FromString(each) for each in raw]
    assert [bytes(_wire.parse(pb.RunWorkloadRequest, each)[1]) for each in raw] == [m.data for m in messages]
    assert [message.more for message in messages] == [True] * (len(raw) - 1) + [False]
    assert messages[0].id == 7
    return raw, _wire.unpack(messages[0].inputs, b"".join(message.data for message in messages))


@pytest.mark.parametrize("dtype", _wire.DATA_TYPES, ids=str)
def test_every_type_rank_and_layout_survives(dtype):
    grid = np.arange(6).reshape(2, 3).astype(dtype)
    arrays = {"rank 0": grid[1, 1, ...], "transposed": grid.T, "strided": grid[0, ::2], "empty": grid[:, :0]}
    arrays |= {"reversed": grid[0, ::-1], "broadcast": np.broadcast_to(grid[0, :1], 5)}
    raw, received = through_the_wire(arrays)
    assert len(raw) == 1
    for name, array in arrays.items():
        np.testing.assert_array_equal(received[name], array, strict=True)


@pytest.mark.parametrize(("size", "count"), [(CHUNK - 3, 1), (CHUNK - 2, 2), (CHUNK, 2), (2 * CHUNK, 3)])
def test_large_tensors_are_chunked_under_the_default_limit(size, count):
    arrays = {"large": np.random.default_rng(0).integers(0, 255, size, np.uint8), "small": np.int8([1, 2, 3])}
    raw, received = through_the_wire(arrays)
    assert len(raw) == count
    assert max(map(len, raw)) < 4 << 20
    assert all(np.array_equal(received[name], array) for name, array in arrays.items())


def test_data_is_used_in_place():
    raw = pb.RunWorkloadRequest(data=bytes(200), id=3).SerializeToString()
    message, data = _wire.parse(pb.RunWorkloadRequest, raw)
    assert (message.id, len(data), data.obj is raw) == (3, 200, True)


@pytest.mark.parametrize("raw", [b"", b"\x18\x03\x0a\x02ab", b"\x0a\x01x\x18\x03\x0a\x02ab"])
def test_any_valid_field_order_is_read(raw):
    message, data = _wire.parse(pb.RunWorkloadRequest, raw)
    expected = pb.RunWorkloadRequest.FromString(raw)
    assert (message.id, data) == (expected.id, expected.data)


@pytest.mark.parametrize("raw", [b"\x0a", b"\x0a\x05abc", b"\x0a\xff\xff\xff\xff\xff\xff"])
def test_a_cut_message_is_a_decode_error(raw):
    with pytest.raises(DecodeError):
        _wire.parse(pb.RunWorkloadRequest, raw)


@pytest.mark.parametrize(
    ("shapes", "data_type", "size", "message"),
    [
        ([[4]], pb.DATA_TYPE_INT16, 7, "expected 8 bytes, got 7"),
        ([[4]], pb.DATA_TYPE_INT16, 9, "expected 8 bytes of tensor data, got 9"),
        ([[-2, -2]], pb.DATA_TYPE_INT8, 4, "impossible shape"),
        ([[0, 1 << 62, 1 << 62]], pb.DATA_TYPE_INT8, 0, "impossible shape"),
        ([[1]], 99, 1, "unknown data type"),
        ([[1], [1]], pb.DATA_TYPE_INT8, 2, "given twice"),
    ],
)
def test_descriptions_must_match_the_data(shapes, data_type, size, message):
    tensors = [pb.Tensor(name="x", data_type=data_type, shape=shape) for shape in shapes]
    with pytest.raises(_wire.MalformedTensorError, match=message):
        _wire.unpack(tensors, bytes(size))


def test_generated_code_is_current():
    generate = runpy.run_path(str(Path(__file__).parents[2] / "proto/generate.py"))["generate"]
    files = generate()
    assert len(files) == 6
    assert [path for path, text in files.items() if path.read_text() != text] == []


def test_the_client_imports_neither_vulkan_nor_the_server():
    code = "import sys, vgfclient; print(sorted({'vulkan', 'vgfserve'} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"
