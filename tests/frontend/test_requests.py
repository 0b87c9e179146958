"""What reaches the engine, whichever service a request came by."""

from dataclasses import astuple, replace

import numpy as np
import pytest
from tritonclient.grpc import service_pb2, service_pb2_grpc

from tests.support.stand_in_models import adder, scale_placeholder, sum_and_difference
from tests.support.streams import RawStream
from vgfclient import _wire
from vgfclient._generated import workload_service_pb2 as pb
from vgfserve.protocol.models import RUN

ROWS = np.arange(12, dtype=np.int32).reshape(3, 4)
TIMEOUT = 50


def contents(request):
    """All but the ticket and the time of arrival."""
    return replace(
        request,
        ticket=0,
        arrived=0,
        deadline=round(request.deadline - request.arrived, 3),
        layout=astuple(request.layout),
    )


@pytest.mark.parametrize("typed", [False, True], ids=["raw", "typed"])
@pytest.mark.parametrize(
    ("file", "modules", "inputs", "outputs", "push_constants"),
    [
        (sum_and_difference(), {}, {"input_1": ROWS, "input_0": -ROWS}, ["output_1"], {}),
        (adder(1, (-1,)), {}, {"input_0": ROWS.ravel()}, [], {}),
        (scale_placeholder(), {"scale": b"code"}, {"x": np.float32(ROWS[1])}, [], {"scale": b"\0\0\0@"}),
    ],
    ids=["batch", "dynamic", "push-constants"],
)
def test_both_services_make_the_same_request(
    stand_in, stand_in_client, stand_in_channel, typed, file, modules, inputs, outputs, push_constants
):
    model = stand_in_client.upload(file, modules=modules)
    ours = pb.RunWorkloadRequest(outputs=outputs, push_constants=push_constants, timeout_us=TIMEOUT * 10**6)
    theirs = service_pb2.ModelInferRequest(
        model_name=model.digest, outputs=[{"name": name} for name in outputs]
    )
    theirs.parameters["timeout"].int64_param = TIMEOUT * 10**6
    for name, payload in push_constants.items():
        theirs.parameters[f"push_constants:{name}"].string_param = payload.hex()
    for name, array in inputs.items():
        datatype, field = ("INT32", "int_contents") if array.dtype == np.int32 else ("FP32", "fp32_contents")
        tensor = theirs.inputs.add(name=name, datatype=datatype, shape=array.shape)
        if typed:
            getattr(tensor.contents, field).extend(array.ravel().tolist())
        else:
            theirs.raw_input_contents.append(array.tobytes())

    with stand_in.faults.during("record"), RawStream(stand_in_channel, model.digest) as stream:
        (message,) = _wire.serialize(ours, _wire.pack(inputs, ours.inputs))
        stream.send(message)
        answer = stream.receive().data
        response = service_pb2_grpc.GRPCInferenceServiceStub(stand_in_channel).ModelInfer(theirs)
    first, second = stand_in.faults.recorded("requests")[-2:]

    assert first.ticket != second.ticket
    assert contents(first) == contents(second)
    assert first.memory == b"".join(array.tobytes() for array in inputs.values())
    assert (first.model.digest, first.method, contents(first).deadline) == (model.digest, RUN, TIMEOUT)
    assert first.layout.is_sized
    assert first.layout.output_bytes == len(answer)
    assert response.raw_output_contents == [answer]
