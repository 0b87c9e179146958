"""Raw calls to the workload service, for sending what the client would not."""

import queue
from contextlib import contextmanager

import grpc
import numpy as np
import pytest

from tests.support.server import PATIENCE
from vgfclient import VgfError, _wire
from vgfclient._generated import workload_service_pb2 as pb


@contextmanager
def refused(code, match=None):
    """Expects the client, or a raw call, to fail with the gRPC code of that name."""
    with pytest.raises((VgfError, grpc.RpcError), match=match) as caught:
        yield caught
    found = caught.value.code() if callable(caught.value.code) else caught.value.code
    assert found.name == code, caught.value


class RawCall:
    """A streaming call whose messages the test sends one by one."""

    def __init__(self, channel, method):
        self._outbox = queue.SimpleQueue()
        start = channel.stream_stream(f"/{_wire.SERVICE}/{method}")
        self.call = start(iter(self._outbox.get, None), timeout=PATIENCE)

    def send(self, message):
        self._outbox.put(message if isinstance(message, bytes) else message.SerializeToString())

    def end(self):
        self._outbox.put(None)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.call.cancel()
        self.end()


class RawStream(RawCall):
    def __init__(self, channel, model, **opening):
        super().__init__(channel, "RunWorkload")
        self.send(pb.RunWorkloadRequest(open=pb.Open(model=model, **opening)))
        self.model = self.receive().model

    def run(self, x, **fields):
        """Sends one int32 input."""
        request = pb.RunWorkloadRequest(**fields)
        for message in _wire.serialize(
            request, _wire.pack({"input_0": np.asarray(x, np.int32)}, request.inputs)
        ):
            self.send(message)

    def receive(self):
        return pb.RunWorkloadResponse.FromString(next(self.call))

    def answer(self):
        """The values of the next response, which must be a success."""
        response = self.receive()
        assert not response.HasField("error"), response.error
        return np.frombuffer(response.data, np.int32).tolist()

    def error(self, code):
        """The message of the next response, which must be a failure with the code of that name."""
        error = self.receive().error
        assert error.code == grpc.StatusCode[code].value[0], error
        return error.message


def start_upload(channel, size, data=b"", name="", digest=""):
    call = RawCall(channel, "UploadModel")
    files = pb.ModelFiles(model=pb.File(size_bytes=size, attached=True, digest=digest))
    call.send(pb.UploadModelRequest(files=files, name=name, data=data))
    return call
