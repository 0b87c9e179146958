"""Calls that share a model's state. They stay on one stream, and nothing of them is ever resent."""

import asyncio
import os
import weakref
from collections.abc import Generator
from contextlib import suppress
from typing import Any, Self

import grpc

from . import _fork
from ._blocking import complete
from ._core import Core, Runnable, deadline_after, reference_to
from ._encoder import PushConstants
from ._errors import VgfError, client_closed
from ._stream import Purpose, Stream, as_results
from ._types import Model, Results

_CLOSING_SECONDS = 1.0
_CLOSED, _DROPPED, _INTERRUPTED = "it was closed", "it was dropped", "a call was interrupted"


class _Calls:
    """What both kinds of sequence do. Whoever takes the one item in `_turn` has the stream."""

    def __init__(self, core: Core, model: Runnable, timeout: float | None) -> None:
        self._core = core
        self._reference = reference_to(model)
        self._timeout = timeout
        self._stream: Stream | None = None
        self._end: str | None = None  # why no call can be made any more
        self._turn = core.transport.queue()
        self._turn.put_nowait(True)
        self._is_taken = False
        self._process: int | None = None  # the one that opened it

    @property
    def model(self) -> Model:
        if self._stream is None:
            raise VgfError(grpc.StatusCode.FAILED_PRECONDITION, "the sequence has not been opened yet")
        return self._stream.model

    async def open(self) -> None:
        self._check()
        await self._take_turn("its opening was interrupted")
        try:
            await self._usable_stream()
        finally:
            self._give_turn()

    async def call(
        self, method: str, arguments: tuple[Any, ...], push: PushConstants | None, timeout: float | None
    ) -> Results:
        options = self._core.options(push, None, self._timeout if timeout is None else timeout)
        self._check()
        await self._take_turn(_INTERRUPTED)
        try:
            stream = await self._usable_stream()
            request_id = next(self._core.request_ids)
            messages = stream.encoder.call(request_id, method, arguments, stream.model, options)
            return await self._exchange(stream, messages, deadline_after(options.timeout))
        finally:
            self._give_turn()

    async def close(self) -> None:
        try:
            self._check()
        except VgfError:  # nothing can be waited for here
            self._core.transport.check_closing()
            self.end(_CLOSED)
            return
        await self._take_turn(_CLOSED)
        try:
            # So that a sequence opened next finds this one's place free.
            if self._stream and not (self._end or self._core.is_closed):
                await self._stream.finish(_CLOSING_SECONDS)
        finally:
            self.end(_CLOSED)
            self._give_turn()

    def end(self, reason: str) -> None:
        self._end = self._end or reason
        if self._stream:
            self._stream.close()

    def _check(self) -> None:
        """Comes before the turn, which a thread that a fork left behind, or another loop, may hold."""
        _fork.check_process(self._process, "sequence")
        if not self._core.is_closed:
            self._core.transport.check()

    async def _take_turn(self, if_interrupted: str) -> None:
        """A call that never gets its turn ends the sequence too: those behind it count on its changes."""
        try:
            await self._turn.get()
        except BaseException:
            self._end = self._end or if_interrupted
            if not self._is_taken:  # else the call under way still gets its answer
                self.end(if_interrupted)
            raise
        self._is_taken = True

    def _give_turn(self) -> None:
        self._is_taken = False
        if self._end:
            self.end(self._end)
        self._turn.put_nowait(True)

    async def _usable_stream(self) -> Stream:
        if self._end:
            raise VgfError(grpc.StatusCode.FAILED_PRECONDITION, f"the sequence has ended: {self._end}")
        if self._core.is_closed:
            raise client_closed()
        if self._stream is None:  # there is no state to lose yet, so another replica will do
            self._process = os.getpid()
            deadline = deadline_after(self._core.options(None, None, self._timeout).timeout)
            self._stream = await self._core.persist(
                lambda: self._core.open(self._reference, Purpose.SEQUENCE, deadline), deadline
            )
        return self._stream

    async def _exchange(self, stream: Stream, messages: list[bytes], deadline: float | None) -> Results:
        try:
            stream.send(messages)
            answer = await stream.receive(deadline)
            # Whether the server or the client notices a deadline first must make no difference.
            if isinstance(answer, VgfError) and answer.code is grpc.StatusCode.DEADLINE_EXCEEDED:
                raise answer
        except VgfError as error:
            self.end(str(error))
            raise VgfError(error.code, f"{error}; the sequence has ended, and its state is lost") from None
        except BaseException:
            self.end(_INTERRUPTED)
            raise
        if isinstance(answer, VgfError):
            raise answer
        return as_results(answer)


class Sequence:
    """A copy of a model's state on one server, from `Client.sequence`. Its calls run one at a time.

    A call whose arguments are refused leaves it usable. One that fails as it runs, times out or is
    interrupted ends it, as do a broken connection and the server's idle timeout. Every later call then fails
    with FAILED_PRECONDITION, and says why.
    """

    def __init__(self, core: Core, model: Runnable, timeout: float | None) -> None:
        self._calls = _Calls(core, model, timeout)
        complete(self._calls.open())
        # Its stream has a thread, which would keep the state of a sequence that is dropped without `close`.
        weakref.finalize(self, self._calls.end, _DROPPED)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def model(self) -> Model:
        """The version that it began with, and keeps."""
        return self._calls.model

    def call(
        self,
        *arguments: Any,
        method: str = "forward",
        push_constants: PushConstants | None = None,
        timeout: float | None = None,
    ) -> Results:
        """As `Client.call`, but with the state that earlier calls left, and with no batch axis."""
        return complete(self._calls.call(method, arguments, push_constants, timeout))

    def close(self) -> None:
        """Free the state, once any call that is under way has returned."""
        complete(self._calls.close())


class AsyncSequence:
    """`Sequence` for asyncio, from `AsyncClient.sequence`. Cancelling a call ends it."""

    def __init__(self, core: Core, model: Runnable, timeout: float | None) -> None:
        self._calls = _Calls(core, model, timeout)

    def __await__(self) -> Generator[Any, None, Self]:
        return self.__aenter__().__await__()

    async def __aenter__(self) -> Self:
        await self._calls.open()
        weakref.finalize(self, _end_on_loop, asyncio.get_running_loop(), self._calls)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    @property
    def model(self) -> Model:
        return self._calls.model

    async def call(
        self,
        *arguments: Any,
        method: str = "forward",
        push_constants: PushConstants | None = None,
        timeout: float | None = None,
    ) -> Results:
        """See `Sequence.call`."""
        return await self._calls.call(method, arguments, push_constants, timeout)

    async def close(self) -> None:
        await self._calls.close()


def _end_on_loop(loop: asyncio.AbstractEventLoop, calls: _Calls) -> None:
    """gRPC's sending task would keep a dropped sequence's stream, and the collector runs in any thread."""
    with suppress(RuntimeError):  # the loop is closed
        loop.call_soon_threadsafe(calls.end, _DROPPED)
