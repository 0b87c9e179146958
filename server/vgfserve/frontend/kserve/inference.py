"""ModelInfer and ModelStreamInfer."""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

from vgfserve.errors import InvalidRequestError
from vgfserve.frontend.backend import Backend
from vgfserve.frontend.intake import Data
from vgfserve.frontend.layouts import check_push_constants
from vgfserve.frontend.status import reports_errors
from vgfserve.frontend.ticket import Ticket
from vgfserve.protocol.models import FORWARD, RUN, Method, Model
from vgfserve.protocol.tensors import Header
from vgfserve.signatures import describe

from ._generated import inference_pb2 as pb
from .lookup import find_model, name_of
from .positions import Positions, positions_in
from .shared_memory import Span, integer, placement, span_of
from .stream import InferStream
from .tensors import DATATYPES, InputTensor, classify, input_dtype, read_typed, typed_size

_PUSH_CONSTANTS = "push_constants:"

# An input's size, and its bytes or what reads them. A small message can stand for many bytes, so they are
# read only once they are admitted.
_Source: TypeAlias = tuple[int, bytes | Callable[[memoryview], None]]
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


def _has_sequence_id(request: pb.ModelInferRequest) -> bool:
    """To Triton, 0 and the empty string mean none."""
    parameter = request.parameters.get("sequence_id")
    return parameter is not None and bool(integer(parameter) or parameter.string_param)


class Inference:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._intake = backend.intake
        self._loop = asyncio.get_running_loop()

    @reports_errors
    async def ModelInfer(self, request: pb.ModelInferRequest, context: Any) -> bytes:
        """The response stays admitted until the call ends, since its client may never read it."""
        ticket = self._intake.open(context)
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
        if failure := ticket.result and ticket.result.error:
            # A copy, or the ticket would lead to this frame, and so to the request's bytes.
            raise type(failure)(str(failure))
        response = pb.ModelInferResponse(
            model_name=name_of(model), model_version=str(model.id.version), id=request.id
        )
        results, rest = ticket.layout.results, ticket.outputs
        for output in map(positions.numbered, results) if positions else results:
            data, rest = rest[: output.size], rest[output.size :]
            await self._deliver(ticket, output, data, deliveries.get(output.name, (None, 0)), response)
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
        if _has_sequence_id(request):
            raise InvalidRequestError(
                "a sequence_id is not supported: every KServe request starts from the model's initial state. "
                "To keep state, use vgfclient's `sequence`"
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
        at_hand = [data for _, data in sources if not callable(data)]
        return at_hand if len(at_hand) == len(sources) else partial(self._read_inputs, ticket, sources)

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
                sources.append((typed_size(tensor), partial(read_typed, tensor)))
            elif tensor.contents.ListFields():
                raise InvalidRequestError(f"input {tensor.name!r} has contents, beside raw_input_contents")
            else:
                sources.append((len(data := next(contents)), data))
        return sources

    async def _read_inputs(self, ticket: Ticket, sources: Sequence[_Source], rest: memoryview) -> None:
        for size, source in sources:
            target, rest = rest[:size], rest[size:]
            if callable(source):
                await self._intake.work_on(ticket, size, source, target)
            else:
                target[:] = source

    async def _deliver(
        self,
        ticket: Ticket,
        output: Header,
        data: bytes | memoryview,
        delivery: _Delivery,
        response: pb.ModelInferResponse,
    ) -> None:
        datatype, shape, work_on = DATATYPES[output.dtype], output.shape, self._intake.work_on
        span, classes = delivery
        if classes > 0:
            datatype, batched = "BYTES", ticket.layout.has_batch_axis
            shape, data = await work_on(ticket, len(data), classify, output, data, classes, batched)
        tensor = response.outputs.add(name=output.name, datatype=datatype, shape=shape)
        if span:
            await work_on(ticket, len(data), span.write, memoryview(data))
            tensor.MergeFromString(placement(span.region.name, span.start - span.region.offset, len(data)))
            data = b""
        response.raw_output_contents.append(bytes(data))
