"""Inputs that come as lists of numbers. A long one is converted slice by slice, once it is admitted."""

import grpc
import numpy as np
import pytest
from tritonclient.grpc import service_pb2, service_pb2_grpc

from tests.support.stand_in import running_stand_in
from tests.support.stand_in_models import reverse
from tests.support.streams import refused
from vgfserve.frontend.kserve.tensors import _NUMBERS_AT_ONCE

LENGTH = 2 * _NUMBERS_AT_ONCE + 5


def infer(server, dtype, datatype, field, numbers, length=LENGTH):
    with server.client() as client, grpc.insecure_channel(server.address) as channel:
        tensor = {"name": "input_0", "datatype": datatype, "shape": [length], "contents": {field: numbers}}
        model = client.upload(reverse(dtype, LENGTH))
        request = service_pb2.ModelInferRequest(model_name=model.digest, inputs=[tensor])
        response = service_pb2_grpc.GRPCInferenceServiceStub(channel).ModelInfer(request)
    return np.frombuffer(response.raw_output_contents[0], dtype)


@pytest.mark.parametrize(
    ("dtype", "datatype", "field"),
    [
        (np.bool_, "BOOL", "bool_contents"),
        (np.int8, "INT8", "int_contents"),
        (np.uint16, "UINT16", "uint_contents"),
        (np.int64, "INT64", "int64_contents"),
        (np.float32, "FP32", "fp32_contents"),
    ],
)
def test_every_slice_arrives(server, dtype, datatype, field):
    x = np.random.default_rng(0).integers(-3, 60_000 if dtype is not np.bool_ else 2, LENGTH).astype(dtype)
    np.testing.assert_array_equal(infer(server, dtype, datatype, field, x.tolist()), x[::-1], strict=True)


def test_only_what_is_checked_and_admitted_is_converted(server, tmp_path):
    """Converting would find the last number too large."""
    too_large = (np.int8, "INT8", "int_contents", [0] * (LENGTH - 1) + [300])
    with refused("INVALID_ARGUMENT", "cannot hold"):
        infer(server, *too_large)
    with refused("INVALID_ARGUMENT", "expected int8"):
        infer(server, *too_large, length=LENGTH + 1)
    with running_stand_in(tmp_path, "--max-queued-bytes", LENGTH) as full, refused("RESOURCE_EXHAUSTED"):
        infer(full, *too_large)
