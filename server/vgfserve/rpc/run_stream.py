"""One RunWorkload call. A task reads and queues its requests; the call's own task answers them in order."""

import asyncio
import secrets
import time
from collections import deque
from contextlib import ExitStack

import grpc
from google.protobuf.message import DecodeError

from vgfclient import _wire
from vgfclient._generated import workload_service_pb2 as pb
from vgfserve.rpc import outbox
from vgfserve.rpc.access import Access
from vgfserve.rpc.inbox import Inbox
from vgfserve.rpc.messages import describe_model, start_upload
from vgfserve.rpc.status import Call, status_of
from vgfserve.runtime import WorkloadError
from vgfserve.serving import (
    InvalidRequestError,
    Model,
    PreconditionError,
    Request,
    Service,
    ServingError,
    UnavailableError,
)
from vgfserve.serving.content import Content, Layout, read_push_constants
from vgfserve.serving.request import Data
from vgfserve.serving.scattered import Scattered
from vgfserve.serving.state import State

# With this much unanswered the stream is not read, so HTTP/2 flow control holds its client back.
_WINDOW_REQUESTS = 128
_WINDOW_BYTES = 64 << 20
_MAX_UNCOUNTED_BYTES = 4096
_EOF = grpc.aio.EOF
_REFUSALS = (ServingError, WorkloadError)


class RunStream:
    _model: Model  # the one that the last request ran on
    _checked: tuple[Layout, dict[int, bytes] | None]  # for `_header`: its layout and push constants

    def __init__(self, service: Service, access: Access, context: Call) -> None:
        self._service = service
        self._access = access
        self._context = context
        self._inbox = Inbox(context)
        self._quota = service.scheduler.quota
        self._loop = asyncio.get_running_loop()
        self._id = dict(context.invocation_metadata() or ()).get("x-request-id") or secrets.token_hex(4)
        self._resources = ExitStack()
        self._reference = ""  # looked up for each request; empty if the model is fixed
        self._state: State | None = None

        self._pending: deque[tuple[int, Request, int]] = deque()  # with its id, and its share of the window
        self._pending_bytes = 0
        self._unsent_bytes = 0  # of finished requests, which stay in the quota until they are written
        self._progress: asyncio.Future[None] | None = None  # awaited by the writer
        self._room: asyncio.Future[None] | None = None  # awaited by the reader

        # Consecutive requests nearly always look alike, so the last one's checks and description are kept.
        self._header: tuple[bytes, Model] | None = None
        self._described: Layout | None = None
        self._response = pb.RunWorkloadResponse()

    async def serve(self) -> None:
        with self._resources:
            self._resources.enter_context(self._service.stream_slot(lambda: reader.cancel()))
            reader = asyncio.create_task(self._read_requests())
            reader.add_done_callback(self._wake)
            try:
                while self._pending or not reader.done():
                    if self._pending and self._pending[0][1].finished:
                        await self._answer_first()
                    else:
                        self._progress = self._loop.create_future()
                        await self._progress
                if reader.cancelled():
                    self._service.check_running()
                reader.result()
            finally:
                self._inbox.close(reader)
                for _, request, _ in self._pending:
                    request.cancel()
                self._pending.clear()
                self._quota.used -= self._unsent_bytes

    def _wake(self, reader: "asyncio.Task[None] | None" = None) -> None:
        if reader and not reader.cancelled():
            reader.exception()  # the writer raises it, unless the call has ended already
        if self._progress and not self._progress.done():
            self._progress.set_result(None)

    def _finished(self, request: Request) -> None:
        self._quota.used += request.held
        self._unsent_bytes += request.held
        self._wake()

    async def _answer_first(self) -> None:
        number, request, share = self._pending[0]
        if request.error is None:
            response = self._describe(request)
            response.id = number
            timings = response.timings
            timings.queue_us = int(request.queue_seconds * 1e6)
            timings.gpu_us = int(request.gpu_seconds * 1e6)
            timings.total_us = int(request.total_seconds * 1e6)
            timings.batch_size = request.batch_rows
            messages = _wire.serialize(response, [tensor[3] for tensor in request.outputs])
        elif isinstance(request.error, UnavailableError):
            # Clients resend elsewhere when a stream ends, but not when one request fails.
            raise UnavailableError(str(request.error))
        else:
            code, text = status_of(request.error)
            messages = _wire.serialize(
                pb.RunWorkloadResponse(id=number, error={"code": code.value[0], "message": text})
            )
            request.error = None  # its traceback leads back to the request
        for message in messages:
            await outbox.write(self._context, message)
        self._pending.popleft()
        self._pending_bytes -= share
        self._unsent_bytes -= request.held
        self._quota.used -= request.held
        if self._room and not self._room.done():
            self._room.set_result(None)

    def _describe(self, request: Request) -> pb.RunWorkloadResponse:
        if request.layout is not self._described:
            self._described = request.layout
            self._response = pb.RunWorkloadResponse()
            for name, dtype, shape, _ in request.outputs:
                self._response.outputs.add(name=name, data_type=_wire.DATA_TYPES[dtype], shape=shape)
        return self._response

    async def _read_requests(self) -> None:
        if not await self._open():
            return
        while (raw := await self._inbox.read()) is not _EOF:
            await self._take(raw)
            del raw  # an idle stream must not hold its last request
            while len(self._pending) >= _WINDOW_REQUESTS or self._pending_bytes > _WINDOW_BYTES:
                self._room = self._loop.create_future()
                await self._room

    async def _take(self, raw: bytes) -> None:
        service, arrived = self._service, time.monotonic()
        model: Model | None = None
        number, more = 0, False
        try:
            message, first = _parse(raw)
            number, more = message.id, message.more
            if self._reference:
                self._model = service.lookup(self._reference) or await service.resolve(self._reference)
            model = self._model
            request = Request(model, self._finished, (self._id, number), arrived)
            if timeout := message.timeout_us:
                request.deadline = arrived + timeout / 1e6
            message.id = message.timeout_us = 0
            header = message.SerializeToString(), model
            if header != self._header or self._state:
                self._checked = self._check(message, model.content)
                self._header = header if len(header[0]) < _MAX_UNCOUNTED_BYTES else None
            request.layout, request.push_constants = self._checked
            layout = request.layout
            data: Data = first
            if more:
                self._quota.take(layout.input_bytes)
                more = False
                try:
                    data = await self._read_rest(first, layout.input_bytes)
                finally:
                    self._quota.used -= layout.input_bytes
            request.data = _split(data, layout)
            if self._state:
                self._state.submit(request)
            else:
                service.scheduler.submit(request)
        except _REFUSALS as error:
            service.reject(model, error, (self._id, number))
            request = Request(self._model, self._finished, number, arrived)
            request.finished, request.error = True, error.with_traceback(None)
            self._wake()
        self._pending.append((number, request, request.held))
        self._pending_bytes += request.held
        while more:  # the rest of a request that was refused
            more = (await self._read_chunk())[0]

    def _check(
        self, message: pb.RunWorkloadRequest, content: Content
    ) -> tuple[Layout, dict[int, bytes] | None]:
        if message.HasField("open"):
            raise InvalidRequestError("only the first request of a stream opens it")
        try:
            headers = tuple([(x.name, _wire.DTYPES[x.data_type], tuple(x.shape[:])) for x in message.inputs])
        except KeyError as unknown:
            raise InvalidRequestError(f"an input has the unknown data type {unknown}") from None
        outputs = tuple(message.outputs[:])
        if self._state:
            layout = self._state.layout(headers, outputs)
        else:
            layout = content.layout(headers, outputs, self._service.settings)
        if content.takes_push_constants or message.push_constants:
            return layout, read_push_constants(content.workload, message.push_constants)
        return layout, None

    async def _read_chunk(self) -> tuple[bool, memoryview]:
        raw = await self._inbox.read()
        if raw is _EOF:
            return False, memoryview(b"")
        message, data = _parse(raw)
        return message.more, data

    async def _read_rest(self, first: memoryview, expected: int) -> Scattered:
        data, size, more = Scattered(), len(first), True
        data.append(first)
        while more:
            more, piece = await self._read_chunk()
            size += len(piece)
            if size <= expected:
                data.append(piece)
        _check_size(size, expected)
        return data

    async def _open(self) -> bool:
        raw = await self._inbox.read()
        if raw is _EOF:
            return False
        message, data = _parse(raw)
        source = message.open.WhichOneof("source")
        if source is None or message.inputs:
            raise InvalidRequestError(
                "the first request must open the stream with a model, and have no inputs"
            )
        try:
            if source == "model":
                self._model = await self._service.resolve(message.open.model)
            else:
                self._model = await self._receive_model(message, data)
        except _REFUSALS as error:
            self._service.reject(None, error, (self._id, message.id))
            raise
        if message.open.feedback:
            self._state = State(
                self._model, message.open.feedback, self._service.scheduler, self._service.settings
            )
            self._resources.callback(self._state.close)
        else:
            self._reference = message.open.model
        response = pb.RunWorkloadResponse(id=message.id, model=describe_model(self._model, self._service))
        await outbox.write(self._context, response.SerializeToString())
        return True

    async def _receive_model(self, message: pb.RunWorkloadRequest, data: memoryview) -> Model:
        self._access.require_manage(self._context, "an inline model")
        with start_upload(self._service, message.open.inline_model) as upload:
            if missing := await upload.begin():
                raise PreconditionError(f"the server lacks the file {missing[0]}; attach it")
            await upload.write(data)
            more = message.more
            while more:
                more, data = await self._read_chunk()
                await upload.write(data)
            model = await self._service.catalog.finish_upload(upload)
        self._resources.enter_context(self._service.store.pinned(model.digest))
        return model


def _parse(raw: bytes) -> tuple[pb.RunWorkloadRequest, memoryview]:
    try:
        message, data = _wire.parse(pb.RunWorkloadRequest, raw)
    except DecodeError:
        raise InvalidRequestError("the message is not a RunWorkloadRequest") from None
    # The view keeps the whole message alive, though only the data counts against the quota.
    return message, data if len(raw) - len(data) < _MAX_UNCOUNTED_BYTES else memoryview(bytes(data))


def _check_size(size: int, expected: int) -> None:
    if size != expected:
        raise InvalidRequestError(f"expected {expected} bytes of tensor data, got {size}")


def _split(data: Data, layout: Layout) -> list[Data]:
    _check_size(len(data), layout.input_bytes)
    tensors, start = [], 0
    for _, row_bytes in layout.inputs:
        tensors.append(data[start : (start := start + row_bytes * layout.rows)])
    return tensors
