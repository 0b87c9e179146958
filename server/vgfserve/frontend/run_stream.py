"""One RunWorkload call. A task reads and submits its requests; the call's own task answers them in order."""

import asyncio
import secrets
import time
from collections import deque
from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from typing import TypeAlias

import grpc
from google.protobuf.message import DecodeError

from vgfclient.shared import DATA_TYPES, DTYPES, parse, pb, serialize
from vgfserve.errors import InvalidRequestError, PreconditionError, ServiceError, UnavailableError
from vgfserve.frontend import outbox
from vgfserve.frontend.access import Role
from vgfserve.frontend.audit import audited
from vgfserve.frontend.backend import Backend
from vgfserve.frontend.feedback import FeedbackSequence
from vgfserve.frontend.inbox import Inbox
from vgfserve.frontend.layouts import check_push_constants, name_arguments
from vgfserve.frontend.messages import describe_model, start_upload
from vgfserve.frontend.status import Call, status_of
from vgfserve.frontend.streams import DRAIN_PAUSE_SECONDS
from vgfserve.frontend.ticket import Ticket
from vgfserve.protocol.models import FORWARD, RUN, Model
from vgfserve.protocol.requests import Layout, Result
from vgfserve.protocol.tensors import Header

# With this much unanswered the stream is not read, so HTTP/2 flow control holds its client back.
_WINDOW_REQUESTS = 128
_WINDOW_BYTES = 64 << 20
_MAX_UNCOUNTED_BYTES = 4096
_EOF = grpc.aio.EOF

# A request's method, layout and push constants.
_Checked: TypeAlias = tuple[str, Layout, Mapping[int, bytes] | None]


class RunStream:
    _model: Model  # the one that it was opened with
    _checked: _Checked  # for `_header`

    def __init__(self, backend: Backend, context: Call) -> None:
        self._backend = backend
        self._intake = backend.intake
        self._context = context
        self._inbox = Inbox(context)
        self._loop = asyncio.get_running_loop()
        self._id = dict(context.invocation_metadata() or ()).get("x-request-id") or secrets.token_hex(4)
        self._resources = ExitStack()
        self._reference = ""  # looked up for each request; empty if the model is fixed
        self._has_calls = False
        self._sequence = 0  # the engine's number for the stream's state, if it has any
        self._feedback: FeedbackSequence | None = None
        self._last_answered = 0.0  # kept only for a sequence

        self._arriving: Ticket | None = None  # the request that is being read
        self._has_more = False  # whether the last message read goes on in the next
        self._pending: deque[tuple[int, Ticket, int]] = deque()  # with its id, and its share of the window
        self._pending_bytes = 0
        self._progress: asyncio.Future[None] | None = None  # awaited by the writer
        self._room: asyncio.Future[None] | None = None  # awaited by the reader

        # Consecutive requests nearly always look alike, so the last one's checks and description are kept.
        self._header: tuple[bytes, str] | None = None
        self._described: Layout | None = None
        self._response = pb.RunWorkloadResponse()

    async def serve(self) -> None:
        with self._resources:
            self._resources.enter_context(self._backend.streams.stream(on_drain=lambda: self._drain(reader)))
            reader = asyncio.create_task(self._read_requests())
            reader.add_done_callback(self._wake)
            try:
                while self._pending or not reader.done():
                    if self._pending and (result := self._pending[0][1].result):
                        await self._answer_first(result)
                    else:
                        self._progress = self._loop.create_future()
                        await self._progress
                if reader.cancelled():
                    self._intake.check_running()
                reader.result()
            finally:
                self._inbox.close(reader)
                for ticket in filter(None, [self._arriving, *(ticket for _, ticket, _ in self._pending)]):
                    self._intake.close(ticket)
                self._pending.clear()

    def _drain(self, reader: "asyncio.Task[None]") -> None:
        is_in_use = (
            self._pending or self._arriving or time.monotonic() < self._last_answered + DRAIN_PAUSE_SECONDS
        )
        if self._has_calls and self._sequence and is_in_use and not reader.done():
            self._loop.call_later(DRAIN_PAUSE_SECONDS / 10, self._drain, reader)
        else:
            reader.cancel()

    def _wake(self, reader: "asyncio.Task[None] | None" = None) -> None:
        if reader and not reader.cancelled():
            reader.exception()  # the writer raises it, unless the call has ended already
        if self._progress and not self._progress.done():
            self._progress.set_result(None)

    async def _answer_first(self, result: Result) -> None:
        number, ticket, share = self._pending[0]
        if self._feedback:
            self._feedback.answered(succeeded=not result.error, was_last=len(self._pending) == 1)
        if result.error is None:
            response = self._describe(ticket.layout)
            response.id = number
            timings = response.timings
            timings.queue_us = int(result.queue_seconds * 1e6)
            timings.gpu_us = int(result.gpu_seconds * 1e6)
            timings.total_us = int(result.total_seconds * 1e6)
            timings.batch_size = result.batch_rows
            messages = serialize(response, [ticket.outputs])
        elif isinstance(result.error, UnavailableError):
            # Clients resend elsewhere when a stream ends, but not when one request fails.
            raise UnavailableError(str(result.error))
        else:
            code, text = status_of(result.error)
            messages = serialize(
                pb.RunWorkloadResponse(id=number, error={"code": code.value[0], "message": text})
            )
        for message in messages:
            await outbox.write(self._context, message)
        if self._sequence:
            self._last_answered = time.monotonic()
        self._pending.popleft()
        self._pending_bytes -= share
        self._intake.close(ticket)
        if self._room and not self._room.done():
            self._room.set_result(None)

    def _describe(self, layout: Layout) -> pb.RunWorkloadResponse:
        if layout is not self._described:
            self._described = layout
            self._response = pb.RunWorkloadResponse()
            for name, dtype, shape in layout.results:
                self._response.outputs.add(name=name, data_type=DATA_TYPES[dtype], shape=shape)
        return self._response

    async def _read_requests(self) -> None:
        if not await self._open():
            return
        while (raw := await self._inbox.read()) is not _EOF:
            await self._take(raw)
            del raw  # an idle stream must not hold its last request
            while self._has_more:  # the rest of a request that was refused
                await self._read_chunk()
            while len(self._pending) >= _WINDOW_REQUESTS or self._pending_bytes > _WINDOW_BYTES:
                self._room = self._loop.create_future()
                await self._room

    async def _take(self, raw: bytes) -> None:
        ticket = self._arriving = self._intake.open(self._context, self._wake)
        number, share, model = 0, 0, self._model
        try:
            message, first = self._parse(raw)
            number = message.id
            ticket.id = self._id, number
            if reference := self._reference:
                models = self._backend.models
                model = models.routes.get(reference) or await models.resolve(reference)
            ticket.model = model
            if timeout := message.timeout_us:
                ticket.timeout = timeout / 1e6
            message.id = message.timeout_us = 0
            header = message.SerializeToString(), model.id.digest
            if header != self._header or self._feedback:
                self._checked = self._check(message, model)
                self._header = header if len(header[0]) < _MAX_UNCOUNTED_BYTES else None
            ticket.method, ticket.layout, ticket.push_constants = _, layout, _ = self._checked
            ticket.sequence = self._sequence
            if self._has_more:
                await self._intake.submit(ticket, partial(self._read_rest, first))
            else:
                _check_size(len(first), layout.input_bytes)
                await self._intake.submit(ticket, [first])
            if not layout.is_sized:  # now it is, so like requests need not be sized again
                self._checked = _, layout, _ = ticket.method, ticket.layout, ticket.push_constants
            if self._feedback:
                self._feedback.submitted(layout)
            share = layout.input_bytes + layout.output_bytes
        except ServiceError as error:
            ticket.id = self._id, number
            self._intake.refuse(ticket, error)
        self._arriving = None
        self._pending.append((number, ticket, share))
        self._pending_bytes += share

    def _check(self, message: pb.RunWorkloadRequest, model: Model) -> _Checked:
        if message.HasField("open"):
            raise InvalidRequestError("only the first request of a stream opens it")
        try:
            headers = tuple([Header(x.name, DTYPES[x.data_type], tuple(x.shape[:])) for x in message.inputs])
        except KeyError as unknown:
            raise InvalidRequestError(f"an input has the unknown data type {unknown}") from None
        method, outputs = RUN, tuple(message.outputs[:])
        if self._has_calls:
            method = message.method or FORWARD
            headers = name_arguments(model, method, headers, in_sequence=bool(self._sequence))
        elif message.method:
            raise InvalidRequestError("only a stream that was opened for calls takes a method")
        if self._feedback:
            layout = self._feedback.layout(headers, outputs)
        else:
            layout = self._intake.layouts.check(model, headers, outputs, method=method)
        return method, layout, check_push_constants(model.description.methods[method], message.push_constants)

    def _parse(self, raw: bytes) -> tuple[pb.RunWorkloadRequest, memoryview]:
        self._has_more = False
        try:
            message, data = parse(pb.RunWorkloadRequest, raw)
        except DecodeError:
            raise InvalidRequestError("the message is not a RunWorkloadRequest") from None
        self._has_more = message.more
        return message, data

    async def _read_chunk(self) -> memoryview:
        raw = await self._inbox.read()
        return self._parse(b"" if raw is _EOF else raw)[1]

    async def _read_rest(self, piece: memoryview, inputs: memoryview) -> None:
        size = 0
        while True:
            start, size = size, size + len(piece)
            if size <= len(inputs):
                inputs[start:size] = piece
            if not self._has_more:
                return _check_size(size, len(inputs))
            piece = await self._read_chunk()

    async def _open(self) -> bool:
        raw = await self._inbox.read()
        if raw is _EOF:
            return False
        message, data = self._parse(raw)
        opening = message.open
        self._has_calls = opening.HasField("calls")
        source = opening.calls if self._has_calls else opening
        if source.WhichOneof("source") is None or message.inputs:
            raise InvalidRequestError(
                "the first request must open the stream with a model, and have no inputs"
            )
        if self._has_calls and opening.feedback:
            raise InvalidRequestError("a stream of calls takes no feedback")
        ticket = self._intake.open(self._context)
        ticket.id = self._id, message.id
        try:
            if source.HasField("model"):
                self._model = ticket.model = await self._backend.models.resolve(source.model)
            else:
                self._model = ticket.model = await self._receive_model(source.inline_model, data)
            if opening.calls.sequence:
                self._keep_state(await self._intake.open_sequence(self._model))
                self._resources.enter_context(self._backend.streams.delaying_drain())
        except ServiceError as error:
            self._intake.refuse(ticket, error)
            raise
        if opening.feedback:
            self._feedback = FeedbackSequence(self._intake.layouts, self._model, opening.feedback)
            self._keep_state(await self._intake.open_sequence(self._model, dict(opening.feedback)))
        if not self._sequence:
            self._reference = source.model
        response = pb.RunWorkloadResponse(id=message.id, model=describe_model(self._model))
        await outbox.write(self._context, response.SerializeToString())
        return True

    def _keep_state(self, sequence: int) -> None:
        self._sequence, self._last_answered = sequence, time.monotonic()
        self._resources.callback(self._intake.close_sequence, sequence)
        # Dynamic outputs are sized by the model's digest, which must outlast its deletion.
        methods = self._model.description.methods.values()
        if any(-1 in spec.shape for method in methods for spec in method.outputs):
            self._resources.enter_context(self._backend.models.holding(self._model))

    async def _receive_model(self, files: pb.ModelFiles, data: memoryview) -> Model:
        self._backend.access.require(self._context, Role.MANAGE, "an inline model")
        async with start_upload(self._backend.models, files) as upload:
            if missing := await upload.begin():
                raise PreconditionError(f"the server lacks the file {missing[0]}; attach it")
            with audited("upload inline", self._context) as fields:
                await upload.write(data)
                while self._has_more:
                    await upload.write(await self._read_chunk())
                model = await upload.finish()
                fields["model"] = str(model.id)
        self._resources.enter_context(self._backend.models.pinning(model))
        return model


def _check_size(size: int, expected: int) -> None:
    if size != expected:
        raise InvalidRequestError(f"expected {expected} bytes of tensor data, got {size}")
