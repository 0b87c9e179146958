"""An open RunWorkload stream, and the pool in which `run` and `call` keep idle ones."""

import threading
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, TypeAlias

import grpc
import numpy as np

from . import _errors, _wire
from ._arrays import as_array
from ._errors import VgfError
from ._files import InlineModel
from ._generated import workload_service_pb2 as pb
from ._transport import Duplex
from ._types import Model, Outputs, Results, read_model, read_timings

Inputs: TypeAlias = Mapping[str, Any]
PushConstants: TypeAlias = Mapping[str, Any] | Mapping[int, Any] | Mapping[str | int, Any]
Reference: TypeAlias = str | InlineModel

# A stream stays on one replica, so `run` opens new ones now and then to reach the others.
_REUSE_SECONDS = 10.0
_IDLE_STREAMS_FOR_OTHER_MODELS = 16
# How a server that knows nothing of calls refuses their opening.
_NO_SOURCE = "the first request must open the stream with a model"


class Purpose(Enum):
    RUNS = auto()
    CALLS = auto()
    SEQUENCE = auto()


@dataclass(slots=True)
class RequestOptions:
    push_constants: PushConstants | None
    outputs: Iterable[str] | None
    timeout: float | None


def encode_request(request_id: int, inputs: Inputs, model: Model, options: RequestOptions) -> list[bytes]:
    """A request's messages. They are a copy, so the caller may reuse its arrays."""
    if not isinstance(inputs, Mapping):
        names = [spec.name for spec in model.inputs]
        raise _errors.invalid(f"expected a dict of arrays with the keys {names}, got {type(inputs).__name__}")
    request = _new_request(request_id, options)
    arrays = {str(name): as_array(str(name), value, model.inputs) for name, value in inputs.items()}
    return list(_wire.serialize(request, _wire.pack(arrays, request.inputs)))


def encode_call(
    request_id: int, method: str, arguments: Sequence[Any], model: Model, options: RequestOptions
) -> list[bytes]:
    """As `encode_request`. A wrong method or count is left to the server, which names the signature."""
    if not (isinstance(method, str) and method):
        raise _errors.invalid(f"expected the name of a method among {list(model.methods)}, got {method!r}")
    request = _new_request(request_id, options)
    request.method = method
    specs = model.methods[method].arguments if method in model.methods else ()
    buffers = []
    for position, value in enumerate(arguments):
        array = as_array(position, value, specs if len(specs) == len(arguments) else ())
        request.inputs.add(data_type=_wire.DATA_TYPES[array.dtype], shape=array.shape)
        buffers.append(_wire.flat_bytes(array))
    return list(_wire.serialize(request, buffers))


def as_results(outputs: Outputs) -> Results:
    results = Results(outputs.values())
    results.timings = outputs.timings
    return results


def _new_request(request_id: int, options: RequestOptions) -> pb.RunWorkloadRequest:
    request = pb.RunWorkloadRequest(id=request_id, outputs=options.outputs)
    if options.timeout is not None:
        request.timeout_us = max(1, int(options.timeout * 1e6))
    for executable, payload in (options.push_constants or {}).items():
        try:
            if isinstance(payload, np.ndarray):
                payload = _wire.flat_bytes(payload.astype(payload.dtype.newbyteorder("<"), copy=False))
            request.push_constants[str(executable)] = memoryview(payload).tobytes()
        except TypeError:
            raise _errors.invalid(f"the push constants of {executable!r} must be bytes or an array") from None
    return request


class Stream:
    """Where a method raises, the stream is of no more use and must be closed."""

    model: Model

    def __init__(self, duplex: Duplex, reference: Reference, purpose: Purpose) -> None:
        self._duplex = duplex
        self.reference = reference
        self.purpose = purpose
        self.reusable_until = time.monotonic() + _REUSE_SECONDS

    async def open(self, feedback: Mapping[str, str] | None, deadline: float | None) -> None:
        contents: list[bytes] = []
        opening = pb.Open(feedback=feedback)
        source = opening if self.purpose is Purpose.RUNS else opening.calls
        if self.purpose is Purpose.SEQUENCE:
            opening.calls.sequence = True
        if isinstance(self.reference, InlineModel):
            files, contents = self.reference._files.attach(self.reference._files.digests)
            source.inline_model.CopyFrom(files)
        else:
            source.model = self.reference
        self.send(_wire.serialize(pb.RunWorkloadRequest(open=opening), contents))
        try:
            response = await self._duplex.read(deadline)
        except VgfError as error:
            if error.code is grpc.StatusCode.INVALID_ARGUMENT and error.message.startswith(_NO_SOURCE):
                raise _errors.too_old_for_calls() from None
            raise
        self.model = read_model(pb.RunWorkloadResponse.FromString(response).model)

    def send(self, messages: Iterable[bytes]) -> None:
        for message in messages:
            self._duplex.write(message)

    async def receive(self, deadline: float | None) -> Outputs | VgfError:
        """The answer to the oldest unanswered request."""
        response, data = _wire.parse(pb.RunWorkloadResponse, await self._duplex.read(deadline))
        buffer, more = bytearray(data), response.more
        while more:
            chunk, data = _wire.parse(pb.RunWorkloadResponse, await self._duplex.read(deadline))
            buffer += data
            more = chunk.more
        if response.HasField("error"):
            return _errors.from_response(response.error)
        outputs = Outputs()
        for name, array in _wire.unpack(response.outputs, memoryview(buffer)).items():
            outputs[name] = array if array.flags.aligned else array.copy()
        outputs.timings = read_timings(response.timings)
        return outputs

    async def finish(self, seconds: float) -> None:
        """Waits for the server to end the stream, by when it has freed what the stream held."""
        self._duplex.write(None)
        with suppress(VgfError):
            await self._duplex.read(time.monotonic() + seconds)

    def close(self) -> None:
        self._duplex.close()


class StreamPool:
    """Idle streams, oldest first. Opening a stream costs several times as much as a request on one."""

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        """Start anew in a forked child, where the streams are the parent's and the lock may be held."""
        self._lock = threading.Lock()
        self._idle: list[Stream] = []

    def take(self, reference: Reference, purpose: Purpose) -> Stream | None:
        """A stream for this model. A miss is also the time to close those that are not worth keeping."""
        now = time.monotonic()
        with self._lock:
            for stream in reversed(self._idle):
                suits = stream.reference == reference and stream.purpose is purpose
                if suits and stream.reusable_until > now:
                    self._idle.remove(stream)
                    return stream
            young = [stream for stream in self._idle if stream.reusable_until > now]
            kept = young[-_IDLE_STREAMS_FOR_OTHER_MODELS:]
            dropped, self._idle = [stream for stream in self._idle if stream not in kept], kept
        for stream in dropped:
            stream.close()
        return None

    def give_back(self, stream: Stream) -> None:
        with self._lock:
            self._idle.append(stream)

    def clear(self) -> None:
        with self._lock:
            dropped, self._idle = self._idle, []
        for stream in dropped:
            stream.close()
