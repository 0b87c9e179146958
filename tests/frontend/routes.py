"""The three calls that run a model, behind one face, so that a test can hold them all to one rule."""

import queue

import grpc
import numpy as np
from tritonclient.grpc import service_pb2, service_pb2_grpc

from tests.support.server import PATIENCE
from tests.support.streams import RawStream

ANY_SIZE = [("grpc.max_receive_message_length", -1)]


def infer_request(model, x):
    x = np.asarray(x, np.int32)
    tensor = {"name": "input_0", "datatype": "INT32", "shape": x.shape}
    return service_pb2.ModelInferRequest(model_name=model, inputs=[tensor], raw_input_contents=[x.tobytes()])


class Route:
    """One request with one int32 input, sent at once. Leaving the `with` block cancels its call."""

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.cancel()

    def outcome(self):
        """The output's values, or the message of the error."""
        try:
            answer = self._receive()
        except grpc.RpcError as error:
            return error.details()
        return answer if isinstance(answer, str) else np.frombuffer(answer, np.int32).tolist()


class RunWorkload(Route):
    def __init__(self, channel, model, x):
        self._stream = RawStream(channel, model)
        self._stream.run(x)

    def _receive(self):
        responses = [self._stream.receive()]
        while responses[-1].more:
            responses.append(self._stream.receive())
        return responses[0].error.message or b"".join(response.data for response in responses)

    def cancel(self):
        self._stream.__exit__()


class ModelInfer(Route):
    def __init__(self, channel, model, x):
        stub = service_pb2_grpc.GRPCInferenceServiceStub(channel)
        self._call = stub.ModelInfer.future(infer_request(model, x), timeout=PATIENCE)

    def _receive(self):
        return self._call.result().raw_output_contents[0]

    def cancel(self):
        self._call.cancel()


class ModelStreamInfer(Route):
    metadata = ()

    def __init__(self, channel, model, x):
        self._requests = queue.SimpleQueue()
        self._requests.put(infer_request(model, x))
        start = service_pb2_grpc.GRPCInferenceServiceStub(channel).ModelStreamInfer
        self._call = start(iter(self._requests.get, None), timeout=PATIENCE, metadata=self.metadata)

    def _receive(self):
        response = next(self._call)
        return response.error_message or response.infer_response.raw_output_contents[0]

    def cancel(self):
        self._call.cancel()
        self._requests.put(None)


class ModelStreamInferWithStatus(ModelStreamInfer):
    metadata = (("triton_grpc_error", "true"),)


ROUTES = [RunWorkload, ModelInfer, ModelStreamInfer, ModelStreamInferWithStatus]
