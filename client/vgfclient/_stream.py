"""An open RunWorkload stream, and the pool in which `run` and `call` keep idle ones."""

import threading
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from enum import Enum, auto
from typing import Any, TypeAlias

import grpc
import numpy as np

from . import _errors, _wire
from ._encoder import Encoder
from ._errors import VgfError
from ._files import InlineModel
from ._generated import workload_service_pb2 as pb
from ._transport import Duplex
from ._types import Model, Outputs, Results, read_model, read_timings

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


def as_results(outputs: Outputs) -> Results:
    results = Results(outputs.values())
    results.timings = outputs.timings
    return results


class Stream:
    """Where a method raises, the stream is of no more use and must be closed."""

    model: Model

    def __init__(self, duplex: Duplex, reference: Reference, purpose: Purpose) -> None:
        self._duplex = duplex
        self.reference = reference
        self.purpose = purpose
        self.reusable_until = time.monotonic() + _REUSE_SECONDS
        self.encoder = Encoder()
        # Answers nearly always look alike, so the last one's tensors are kept, with their places in its data.
        self._tensors: list[pb.Tensor] = []
        self._size = -1
        self._places: list[tuple[str, tuple[int, ...], np.dtype[Any], int, bool]] = []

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
        tensors = response.outputs[:]
        if len(buffer) != self._size or tensors != self._tensors:
            self._locate(tensors, buffer)
        outputs = Outputs()
        for name, shape, dtype, offset, is_aligned in self._places:
            array: _wire.Array = np.ndarray(shape, dtype, buffer, offset)
            outputs[name] = array if is_aligned else array.copy()
        outputs.timings = read_timings(response.timings)
        return outputs

    def _locate(self, tensors: list[pb.Tensor], buffer: bytearray) -> None:
        places, offset = [], 0
        for name, array in _wire.unpack(tensors, memoryview(buffer)).items():
            # Every buffer starts at an address that suits all types.
            places.append((name, array.shape, array.dtype, offset, array.flags.aligned))
            offset += array.nbytes
        self._tensors, self._size, self._places = tensors, offset, places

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
