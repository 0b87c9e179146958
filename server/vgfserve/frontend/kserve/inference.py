"""ModelInfer and ModelStreamInfer."""

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple, TypeVar

from vgfserve.errors import InvalidRequestError
from vgfserve.frontend.backend import Backend
from vgfserve.frontend.intake import Data, Ticket
from vgfserve.frontend.layouts import check_push_constants
from vgfserve.frontend.status import reports_errors
from vgfserve.protocol.models import Method, Model
from vgfserve.protocol.tensors import Header, Payload, Piece, Tensor
from vgfserve.signatures import describe

from ._generated import inference_pb2 as pb
from .lookup import find_model, name_of
from .shared_memory import Span, integer, span_of
from .stream import InferStream
from .tensors import DATATYPES, classify, input_dtype, typed_contents, typed_size

_T = TypeVar("_T")

_PUSH_CONSTANTS = "push_constants:"
_THREAD_BYTES = 256 << 10  # below this, a copy takes less time than handing it to a thread


class _Source(NamedTuple):
    """Where one input's bytes are. A small message can stand for many, so they are read once admitted."""

    size: int
    data: bytes | Callable[[], Piece]


class _Delivery(NamedTuple):
    """How the client wants one output."""

    span: Span | None = None
    classes: int = 0


def _push_constants(request: pb.ModelInferRequest) -> dict[str, bytes]:
    payloads = {}
    for key in request.parameters:
        if key.startswith(_PUSH_CONSTANTS):
            try:
                payload = bytes.fromhex(request.parameters[key].string_param)
            except ValueError:
                raise InvalidRequestError(
                    f"parameter {key!r} must be a string of hexadecimal bytes"
                ) from None
            payloads[key.removeprefix(_PUSH_CONSTANTS)] = payload
    return payloads


class Inference:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._intake = backend.intake
        # Not asyncio's own threads, where a copy could wait behind an upload.
        self._workers = ThreadPoolExecutor(4, "kserve")

    @reports_errors
    async def ModelInfer(self, request: pb.ModelInferRequest, context: Any) -> bytes:
        """The response stays admitted until the call ends, since its client may never read it."""
        ticket = self._intake.open()
        context.add_done_callback(lambda _: self._intake.close(ticket))
        message = (await self._infer(request, ticket)).SerializeToString()
        self._intake.answered(ticket, len(message))
        return message

    @reports_errors
    async def ModelStreamInfer(self, requests: Any, context: Any) -> None:
        await InferStream(self._backend, self._infer, context).serve()

    async def _infer(self, request: pb.ModelInferRequest, ticket: Ticket) -> pb.ModelInferResponse:
        finished = asyncio.Event()
        ticket.id, ticket.done = request.id, finished.set
        try:
            model = await find_model(self._backend.models, request.model_name, request.model_version)
            ticket.model = model
            ticket.timeout = integer(request.parameters.get("timeout")) / 1e6 or None
            deliveries = {
                output.name: _Delivery(
                    span_of(self._backend.regions, output.parameters),
                    integer(output.parameters.get("classification")),
                )
                for output in request.outputs
            }
            await self._intake.submit(ticket, self._check(request, ticket, model, tuple(deliveries)))
        except Exception as error:
            self._intake.refuse(ticket, error)
        await finished.wait()
        result = self._intake.take_result(ticket)
        if result.error:
            raise type(result.error)(str(result.error))  # a batch's requests share the original
        response = pb.ModelInferResponse(
            model_name=name_of(model), model_version=str(model.id.version), id=request.id
        )
        for output in result.outputs:
            await self._deliver(model.forward, output, deliveries.get(output.name, _Delivery()), response)
        return response

    def _check(
        self, request: pb.ModelInferRequest, ticket: Ticket, model: Model, outputs: tuple[str, ...]
    ) -> Data:
        method = model.forward
        if len(request.inputs) > len(method.inputs):
            expected = [spec.name for spec in method.inputs]
            raise InvalidRequestError(f"got {len(request.inputs)} inputs; expected {expected}")
        headers = tuple([Header(x.name, input_dtype(method, x), tuple(x.shape)) for x in request.inputs])
        sources = self._locate_inputs(request)
        ticket.layout = layout = self._intake.layouts.check(model, headers, outputs)
        for header, source, (_, row_bytes) in zip(headers, sources, layout.inputs, strict=True):
            if source.size != row_bytes * layout.rows:
                raise InvalidRequestError(
                    f"input {header.name!r} is {describe(header.dtype, header.shape)}: "
                    f"expected {row_bytes * layout.rows} bytes, got {source.size}"
                )
        ticket.push_constants = check_push_constants(method, _push_constants(request))
        at_hand = [Payload(data) for _, data in sources if not callable(data)]
        return at_hand if len(at_hand) == len(sources) else partial(self._read_inputs, sources)

    def _locate_inputs(self, request: pb.ModelInferRequest) -> list[_Source]:
        spans = [span_of(self._backend.regions, tensor.parameters) for tensor in request.inputs]
        raw = request.raw_input_contents
        if raw and len(raw) != spans.count(None):
            raise InvalidRequestError(f"got {len(raw)} raw_input_contents; expected {spans.count(None)}")
        contents = iter(raw)
        sources = []
        for tensor, span in zip(request.inputs, spans, strict=True):
            if span:
                sources.append(_Source(span.size, span.read))
            elif not raw:
                sources.append(_Source(typed_size(tensor), partial(typed_contents, tensor)))
            elif tensor.contents.ListFields():
                raise InvalidRequestError(f"input {tensor.name!r} has contents, beside raw_input_contents")
            else:
                sources.append(_Source(len(data := next(contents)), data))
        return sources

    async def _read_inputs(self, sources: Sequence[_Source]) -> list[Payload]:
        return [Payload(await self._work(size, data) if callable(data) else data) for size, data in sources]

    async def _deliver(
        self, method: Method, output: Tensor, delivery: _Delivery, response: pb.ModelInferResponse
    ) -> None:
        datatype, shape, data = DATATYPES[output.dtype], output.shape, output.data
        if delivery.classes > 0:
            batched = any(
                spec.name == output.name and len(spec.shape) < len(shape) for spec in method.outputs
            )
            datatype = "BYTES"
            shape, data = await self._work(len(data), classify, output, delivery.classes, batched)
        tensor = response.outputs.add(name=output.name, datatype=datatype, shape=shape)
        if span := delivery.span:
            await self._work(len(data), span.write, memoryview(data))
            tensor.parameters["shared_memory_region"].string_param = span.region.name
            tensor.parameters["shared_memory_offset"].int64_param = span.start - span.region.offset
            tensor.parameters["shared_memory_byte_size"].int64_param = len(data)
            data = b""
        response.raw_output_contents.append(bytes(data))

    async def _work(self, size: int, function: Callable[..., _T], *arguments: Any) -> _T:
        if size < _THREAD_BYTES:
            return function(*arguments)
        return await asyncio.get_running_loop().run_in_executor(self._workers, function, *arguments)
