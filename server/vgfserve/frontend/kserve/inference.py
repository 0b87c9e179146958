"""ModelInfer and ModelStreamInfer."""

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, TypeAlias, TypeVar

from vgfserve.errors import InvalidRequestError
from vgfserve.frontend.backend import Backend
from vgfserve.frontend.intake import Data, Ticket
from vgfserve.frontend.layouts import check_push_constants
from vgfserve.frontend.status import reports_errors
from vgfserve.protocol.models import FORWARD, RUN, Method, Model
from vgfserve.protocol.tensors import Header, Payload, Piece, Tensor
from vgfserve.signatures import describe

from ._generated import inference_pb2 as pb
from .lookup import find_model, name_of
from .positions import Positions, positions_in
from .shared_memory import Span, integer, placement, span_of
from .stream import InferStream
from .tensors import DATATYPES, InputTensor, classify, input_dtype, typed_contents, typed_size

_T = TypeVar("_T")

_PUSH_CONSTANTS = "push_constants:"
_THREAD_BYTES = 256 << 10  # below this, a copy takes less time than handing it to a thread

# An input's size, and its bytes or what reads them. A small message can stand for many bytes, so they are
# read only once they are admitted.
_Source: TypeAlias = tuple[int, bytes | Callable[[], Piece]]
# How the client wants an output: where in shared memory, and as how many classes.
_Delivery: TypeAlias = tuple[Span | None, int]


def _wake(waiter: "asyncio.Future[None]") -> None:
    if not waiter.cancelled():
        waiter.set_result(None)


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
        self._loop = asyncio.get_running_loop()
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
        finished: asyncio.Future[None] = self._loop.create_future()
        ticket.id, ticket.done = request.id, partial(_wake, finished)
        try:
            model = await find_model(self._backend.models, request.model_name, request.model_version)
            ticket.model = model
            ticket.timeout = integer(request.parameters.get("timeout")) / 1e6 or None
            deliveries = {
                output.name: (
                    span_of(self._backend.regions, output.parameters),
                    integer(output.parameters.get("classification")),
                )
                for output in request.outputs[:]
            }
            positions = positions_in(request, model)
            method = positions.method if positions else model.description.method(RUN)
            await self._intake.submit(
                ticket, self._check(request, ticket, model, method, positions, tuple(deliveries))
            )
        except Exception as error:
            self._intake.refuse(ticket, error)
        await finished
        result = self._intake.take_result(ticket)
        if result.error:
            raise type(result.error)(str(result.error))  # a batch's requests share the original
        response = pb.ModelInferResponse(
            model_name=name_of(model), model_version=str(model.id.version), id=request.id
        )
        for output in map(positions.numbered, result.outputs) if positions else result.outputs:
            await self._deliver(method, output, deliveries.get(output.name, (None, 0)), response)
        return response

    def _check(
        self,
        request: pb.ModelInferRequest,
        ticket: Ticket,
        model: Model,
        method: Method,
        positions: Positions | None,
        outputs: tuple[str, ...],
    ) -> Data:
        """`method` has the names that the client uses."""
        if model.description.state and "sequence_id" in request.parameters:
            raise InvalidRequestError(
                "every KServe request starts from the model's initial state, whatever its sequence_id; "
                "to keep state, use vgfclient's `sequence`"
            )
        inputs = request.inputs[: len(method.inputs) + 1]  # a list, since each access to the field is a call
        if len(inputs) > len(method.inputs):
            expected = [spec.name for spec in method.inputs]
            raise InvalidRequestError(f"got {len(request.inputs)} inputs; expected {expected}")
        headers = tuple([Header(x.name, input_dtype(method, x), tuple(x.shape[:])) for x in inputs])
        sources = self._locate_inputs(inputs, request.raw_input_contents)
        own_headers = headers
        if positions:
            ticket.method = FORWARD
            own_headers, outputs = positions.own_inputs(headers), positions.own_outputs(outputs)
        ticket.layout = layout = self._intake.layouts.check(model, own_headers, outputs, method=ticket.method)
        for header, (size, _), (_, row_bytes) in zip(headers, sources, layout.inputs, strict=True):
            if size != row_bytes * layout.rows:
                raise InvalidRequestError(
                    f"input {header.name!r} is {describe(header.dtype, header.shape)}: "
                    f"expected {row_bytes * layout.rows} bytes, got {size}"
                )
        ticket.push_constants = check_push_constants(method, _push_constants(request))
        at_hand = [Payload(data) for _, data in sources if not callable(data)]
        return at_hand if len(at_hand) == len(sources) else partial(self._read_inputs, sources)

    def _locate_inputs(self, inputs: Sequence[InputTensor], raw: Sequence[bytes]) -> list[_Source]:
        spans = [span_of(self._backend.regions, tensor.parameters) for tensor in inputs]
        if raw and len(raw) != spans.count(None):
            raise InvalidRequestError(f"got {len(raw)} raw_input_contents; expected {spans.count(None)}")
        contents = iter(raw[:])
        sources: list[_Source] = []
        for tensor, span in zip(inputs, spans, strict=True):
            if span:
                sources.append((span.size, span.read))
            elif not raw:
                sources.append((typed_size(tensor), partial(typed_contents, tensor)))
            elif tensor.contents.ListFields():
                raise InvalidRequestError(f"input {tensor.name!r} has contents, beside raw_input_contents")
            else:
                sources.append((len(data := next(contents)), data))
        return sources

    async def _read_inputs(self, sources: Sequence[_Source]) -> list[Payload]:
        return [Payload(await self._work(size, data) if callable(data) else data) for size, data in sources]

    async def _deliver(
        self, method: Method, output: Tensor, delivery: _Delivery, response: pb.ModelInferResponse
    ) -> None:
        datatype, shape, data = DATATYPES[output.dtype], output.shape, output.data
        span, classes = delivery
        if classes > 0:
            batched = any(
                spec.name == output.name and len(spec.shape) < len(shape) for spec in method.outputs
            )
            datatype = "BYTES"
            shape, data = await self._work(len(data), classify, output, classes, batched)
        tensor = response.outputs.add(name=output.name, datatype=datatype, shape=shape)
        if span:
            await self._work(len(data), span.write, memoryview(data))
            tensor.MergeFromString(placement(span.region.name, span.start - span.region.offset, len(data)))
            data = b""
        response.raw_output_contents.append(bytes(data))

    async def _work(self, size: int, function: Callable[..., _T], *arguments: Any) -> _T:
        if size < _THREAD_BYTES:
            return function(*arguments)
        return await self._loop.run_in_executor(self._workers, function, *arguments)
