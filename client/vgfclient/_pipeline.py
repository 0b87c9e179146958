"""`stream`: many requests in flight on one stream, answered in order."""

import os
import threading
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import grpc

from . import _fork
from ._core import Core, Runnable, deadline_after, reference_to
from ._encoder import Encoder, RequestOptions
from ._errors import VgfError
from ._stream import Purpose, Stream
from ._types import Model, Outputs

# The server answers an expired request itself, which keeps the stream alive. Only a server that stays
# silent for this much longer is given up on.
_GRACE_SECONDS = 1.0


@dataclass(slots=True)
class _Raised:
    """The caller's iterable failed; that is reported after the answers to its earlier inputs."""

    error: BaseException


class Pipeline:
    """Inputs are drawn in a thread or task of their own, so an input may wait for an earlier output."""

    def __init__(
        self,
        core: Core,
        model: Runnable,
        inputs: Any,
        options: RequestOptions,
        feedback: Mapping[str, str] | None,
        return_errors: bool,
        max_in_flight: int,
    ) -> None:
        if max_in_flight < 1:
            raise ValueError("max_in_flight must be at least 1")
        if isinstance(inputs, Mapping):
            raise TypeError("stream takes an iterable of input dicts; for a single dict, use run")
        self._core = core
        self._reference = reference_to(model)
        self._inputs = inputs
        self._options = options
        self._feedback = feedback
        self._return_errors = return_errors
        self._max_in_flight = max_in_flight
        self._permits = core.transport.queue()  # one for each input that may be drawn
        self._drawn = core.transport.queue()  # for each input: True if sent, or why not; then None
        self._interrupt_feeder: Callable[[], object] | None = None
        self._closed = False
        self._process: int | None = None  # the one that opened it
        self._lock = threading.Lock()  # orders sending against the change to a new stream
        self._stream: Stream | None = None
        self._unanswered: deque[list[bytes]] = deque()

    def check(self) -> None:
        """Raises VgfError unless it can be read here."""
        if self._process is not None:
            _fork.check_process(self._process, "stream")
            self._core.transport.check()

    async def next(self) -> Outputs | VgfError | None:
        """The next answer, or None after the last."""
        if self._interrupt_feeder is None:
            deadline = deadline_after(self._options.timeout)
            stream = await self._core.persist(lambda: self._connect(deadline), deadline)
            self._process = os.getpid()
            for _ in range(self._max_in_flight - 1):
                self._permits.put_nowait(True)
            self._interrupt_feeder = self._core.transport.spawn(self._feed(stream.model))
        # Only now has the caller dealt with the previous answer, which the next input may depend on.
        self._permits.put_nowait(True)
        drawn = await self._drawn.get()
        if isinstance(drawn, _Raised):
            raise drawn.error
        answer: Outputs | VgfError | None = await self._receive() if drawn is True else drawn
        if isinstance(answer, VgfError) and not self._return_errors:
            raise answer
        return answer

    def close(self) -> None:
        if self._process not in (None, os.getpid()):
            return
        self._closed = True
        self._permits.put_nowait(False)
        if self._interrupt_feeder:
            self._interrupt_feeder()
        self._disconnect()

    async def _feed(self, model: Model) -> None:
        encoder = Encoder()
        try:
            await self._permits.get()
            async for inputs in self._core.transport.iterate(self._inputs):
                try:
                    self._send(encoder.run(next(self._core.request_ids), inputs, model, self._options))
                    self._drawn.put_nowait(True)
                except VgfError as error:
                    self._drawn.put_nowait(error)
                await self._permits.get()
                if self._closed:
                    break
            self._drawn.put_nowait(None)
        except BaseException as error:
            self._drawn.put_nowait(_Raised(error))

    def _send(self, messages: list[bytes]) -> None:
        with self._lock:
            self._unanswered.append(messages)
            if stream := self._stream:
                stream.send(messages)

    async def _connect(self, deadline: float | None) -> Stream:
        stream = await self._core.open(self._reference, Purpose.RUNS, deadline, self._feedback)
        with self._lock:
            for messages in self._unanswered:
                stream.send(messages)
            self._stream = stream
        return stream

    def _disconnect(self) -> None:
        # No lock: the garbage collector may close an abandoned generator in a thread that holds it.
        stream, self._stream = self._stream, None
        if stream:
            stream.close()

    async def _receive(self) -> Outputs | VgfError:
        timeout = self._options.timeout
        deadline = None if timeout is None else deadline_after(timeout + _GRACE_SECONDS)

        async def attempt() -> Outputs | VgfError:
            if self._stream is None and self._feedback:
                raise _StateLostError
            try:
                return await (self._stream or await self._connect(deadline)).receive(deadline)
            except VgfError:
                self._disconnect()
                raise

        try:
            answer = await self._core.persist(attempt, deadline)
        except _StateLostError:
            message = "the stateful stream broke, and its state is lost; start it again"
            raise VgfError(grpc.StatusCode.UNAVAILABLE, message) from None
        self._unanswered.popleft()
        return answer


class _StateLostError(Exception):
    """Ends the attempts to reconnect."""
