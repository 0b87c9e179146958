"""One ModelStreamInfer call: requests run concurrently, and are answered in order."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

import grpc

from vgfserve.rpc import outbox
from vgfserve.rpc.inbox import Inbox, abandon
from vgfserve.rpc.status import status_of
from vgfserve.serving import Service

from ._generated import inference_pb2 as pb

_WINDOW = 32  # with this many unanswered the stream is not read, so flow control holds its client back


class InferStream:
    """Writes serialized responses. A failed request leaves it open, unless the client asks otherwise."""

    def __init__(
        self,
        service: Service,
        infer: Callable[[pb.ModelInferRequest], Awaitable[pb.ModelInferResponse]],
        context: Any,
    ) -> None:
        self._service = service
        self._infer = infer
        self._context = context
        self._inbox = Inbox(context)
        self._errors_abort = ("triton_grpc_error", "true") in tuple(context.invocation_metadata())
        self._pending: asyncio.Queue[asyncio.Task[bytes] | None] = asyncio.Queue()
        self._window = asyncio.Semaphore(_WINDOW)
        self._unsent_bytes = 0

    async def serve(self) -> None:
        with self._service.stream_slot(on_drain=lambda: self._pending.put_nowait(None)):
            reader = asyncio.create_task(self._read_requests())
            try:
                while (answer := await self._pending.get()) is not None:
                    await self._write(await answer)
                    del answer  # an idle stream must not hold its last response
                self._service.check_running()
                await reader
            finally:
                self._inbox.close(reader)
                while not self._pending.empty():
                    if answer := self._pending.get_nowait():
                        abandon(answer)
                self._count_unsent(-self._unsent_bytes)

    async def _read_requests(self) -> None:
        try:
            while await self._window.acquire() and (request := await self._inbox.read()) is not grpc.aio.EOF:
                self._pending.put_nowait(asyncio.create_task(self._answer(request)))
                del request
        finally:
            self._pending.put_nowait(None)

    async def _answer(self, request: pb.ModelInferRequest) -> bytes:
        try:
            response = pb.ModelStreamInferResponse(infer_response=await self._infer(request))
        except Exception as error:
            if self._errors_abort:
                raise
            # tritonclient's stream callback is given only the text, so that names the request too.
            label = f"request {request.id}: " if request.id else ""
            response = pb.ModelStreamInferResponse(error_message=label + status_of(error)[1])
            response.infer_response.id = request.id
        response.infer_response.parameters["triton_final_response"].bool_param = True
        message = response.SerializeToString()
        self._count_unsent(len(message))
        return message

    async def _write(self, message: bytes) -> None:
        await outbox.write(self._context, message)
        self._count_unsent(-len(message))
        self._window.release()

    def _count_unsent(self, size: int) -> None:
        """Responses stay in the quota until they are written, since a client may never read them."""
        self._unsent_bytes += size
        self._service.scheduler.quota.used += size
