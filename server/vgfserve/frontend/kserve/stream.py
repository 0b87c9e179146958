"""One ModelStreamInfer call: requests run concurrently, and are answered in order."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

import grpc

from vgfserve.frontend import outbox
from vgfserve.frontend.backend import Backend
from vgfserve.frontend.inbox import Inbox, abandon
from vgfserve.frontend.status import status_of
from vgfserve.frontend.streams import DRAIN_PAUSE_SECONDS
from vgfserve.frontend.ticket import Ticket

from ._generated import inference_pb2 as pb

_WINDOW = 32  # with this many unanswered the stream is not read, so flow control holds its client back


class InferStream:
    """Writes serialized responses. A failed request leaves it open, unless the client asks otherwise."""

    def __init__(
        self,
        backend: Backend,
        infer: Callable[[pb.ModelInferRequest, Ticket], Awaitable[pb.ModelInferResponse]],
        context: Any,
    ) -> None:
        self._streams = backend.streams
        self._intake = backend.intake
        self._sequences = backend.sequences
        self._has_sequences = False
        self._infer = infer
        self._context = context
        self._inbox = Inbox(context)
        self._errors_abort = ("triton_grpc_error", "true") in tuple(context.invocation_metadata())
        self._order: asyncio.Queue[Ticket | None] = asyncio.Queue()
        self._answers: dict[Ticket, asyncio.Task[bytes]] = {}  # until they are written
        self._window = asyncio.Semaphore(_WINDOW)

    async def serve(self) -> None:
        with self._streams.stream(on_drain=self._drain):
            reader = asyncio.create_task(self._read_requests())
            try:
                while ticket := await self._order.get():
                    await outbox.write(self._context, await self._answers[ticket])
                    del self._answers[ticket]
                    self._intake.close(ticket)
                    self._window.release()
                self._intake.check_running()
                await reader
            finally:
                self._inbox.close(reader)
                for ticket, answer in self._answers.items():
                    abandon(answer)
                    self._intake.close(ticket)
                self._answers.clear()

    def _drain(self) -> None:
        if self._has_sequences and self._sequences.are_busy:
            asyncio.get_running_loop().call_later(DRAIN_PAUSE_SECONDS / 10, self._drain)
        else:
            self._order.put_nowait(None)

    async def _read_requests(self) -> None:
        try:
            while await self._window.acquire() and (request := await self._inbox.read()) is not grpc.aio.EOF:
                ticket = self._intake.open(self._context)
                self._has_sequences = self._has_sequences or "sequence_id" in request.parameters
                self._answers[ticket] = asyncio.create_task(self._answer(request, ticket))
                self._order.put_nowait(ticket)
                del request  # an idle stream must not hold its last request
        finally:
            self._order.put_nowait(None)

    async def _answer(self, request: pb.ModelInferRequest, ticket: Ticket) -> bytes:
        try:
            response = pb.ModelStreamInferResponse(infer_response=await self._infer(request, ticket))
        except Exception as error:
            if self._errors_abort:
                raise
            # tritonclient's stream callback is given only the text, so that names the request too.
            label = f"request {request.id}: " if request.id else ""
            response = pb.ModelStreamInferResponse(error_message=label + status_of(error)[1])
            response.infer_response.id = request.id
        response.infer_response.parameters["triton_final_response"].bool_param = True
        message = response.SerializeToString()
        self._intake.answered(ticket, len(message))
        return message
