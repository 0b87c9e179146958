"""What a stream remembers of one request or answer never shows in the next."""

import itertools
from types import SimpleNamespace

import numpy as np
import pytest

from vgfclient import _wire
from vgfclient._blocking import complete
from vgfclient._encoder import Encoder, RequestOptions
from vgfclient._generated import workload_service_pb2 as pb
from vgfclient._stream import Purpose, Stream

MODEL = SimpleNamespace(inputs=(), methods={})
GRID = np.arange(6, dtype=np.int32).reshape(2, 3)
TENSORS = [
    {},
    {"x": GRID},
    {"x": -GRID},
    {"y": GRID},
    {"x": GRID.T},
    {"x": GRID[0, ::-1]},
    {"x": GRID[1, 1, ...]},
    {"x": GRID[:0]},
    {"x": np.int8([1]), "y": GRID},
    {"y": GRID, "x": np.int8([1])},
    {"x": np.ones(_wire.CHUNK_BYTES + 1, np.int8)},
    *({"x": GRID.astype(dtype)} for dtype in _wire.DATA_TYPES),
]


def serialized(message, tensors, arrays):
    return list(_wire.serialize(message, _wire.pack(arrays, tensors)))


def test_each_request_describes_its_own_tensors():
    encoder, options = Encoder(), RequestOptions(None, None, None)
    for number, arrays in enumerate(itertools.chain(*itertools.product(TENSORS, repeat=2))):
        expected = pb.RunWorkloadRequest(id=number)
        assert encoder.run(number, arrays, MODEL, options) == serialized(expected, expected.inputs, arrays)


def test_each_request_has_its_own_method_and_options():
    encoder, scale = Encoder(), np.zeros(1, np.uint8)
    variants = [{}, {"method": "other"}, {"outputs": ["y"]}, {"timeout": 2}, {"scale": 1}, {"scale": 2}]
    for variant in itertools.chain(*itertools.product(variants, repeat=2)):
        scale[0] = variant.get("scale", 0)  # one array, changed in place
        method, outputs = variant.get("method", "forward"), variant.get("outputs")
        options = RequestOptions({0: scale} if scale[0] else None, outputs, variant.get("timeout"))
        expected = pb.RunWorkloadRequest(
            id=1,
            method=method,
            outputs=outputs,
            timeout_us=variant.get("timeout", 0) * 10**6,
            push_constants={"0": scale.tobytes()} if scale[0] else None,
        )
        messages = encoder.call(1, method, [GRID], MODEL, options)
        assert messages == serialized(expected, expected.inputs, {"": GRID})


class Replay:
    def __init__(self):
        self.messages = []

    async def read(self, deadline):
        return self.messages.pop(0)


def answer(stream, replay, arrays, surplus=b""):
    response = pb.RunWorkloadResponse()
    replay.messages += _wire.serialize(response, [*_wire.pack(arrays, response.outputs), surplus])
    return complete(stream.receive(None))


def test_each_answer_has_its_own_writable_and_aligned_arrays():
    replay = Replay()
    stream = Stream(replay, "model", Purpose.RUNS)
    for pair in itertools.product(TENSORS, repeat=2):
        for arrays, outputs in [(arrays, answer(stream, replay, arrays)) for arrays in pair]:
            assert list(outputs) == list(arrays)
            for name, array in outputs.items():
                assert (array.dtype, array.shape) == (arrays[name].dtype, arrays[name].shape)
                assert array.tobytes() == arrays[name].tobytes()
                assert array.flags.writeable and array.flags.aligned
                array[...] = 0


def test_a_familiar_answer_with_the_wrong_amount_of_data_is_refused():
    replay = Replay()
    stream = Stream(replay, "model", Purpose.RUNS)
    answer(stream, replay, {"x": GRID})
    with pytest.raises(_wire.MalformedTensorError, match="expected 24 bytes of tensor data, got 25"):
        answer(stream, replay, {"x": GRID}, b"!")
