"""Inference, for gRPC's two calls and for HTTP."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias

from vgfserve.errors import InvalidRequestError
from vgfserve.frontend.backend import Backend
from vgfserve.frontend.intake import Data
from vgfserve.frontend.layouts import check_push_constants
from vgfserve.frontend.named_sequences import Step
from vgfserve.frontend.status import reports_errors
from vgfserve.frontend.ticket import Ticket
from vgfserve.protocol.tensors import Header
from vgfserve.signatures import Shape, describe

from ._generated import inference_pb2 as pb
from .lookup import find_model, name_of
from .parameters import integer, push_constants, step_of, text
from .plans import Plan, Plans
from .shared_memory import Span, placement, span_of
from .stream import InferStream
from .tensors import DATATYPES, InputTensor, classify, ranked_rows, read_typed, typed_size

# An input's size, and its bytes or what reads them. A small message can stand for many bytes, so they are
# read only once they are admitted.
Source: TypeAlias = tuple[int, bytes | Callable[[memoryview], Awaitable[None]]]
# How the client wants an output: where in shared memory, and as how many classes.
_Delivery: TypeAlias = tuple[Span | None, int]


class Carriage(NamedTuple):
    """How a transport carries the tensors, if not in the messages."""

    inputs: Sequence[Source]  # those that are not in shared memory
    bytes_a_number: Callable[[str], int]  # by output, the most that its answer will add


_MAX_TENSORS = 4096  # looking at each of a message's millions would hold up the event loop
_BYTES_A_CLASS = 128  # about what ranking one takes, with its text


def _wake(waiter: "asyncio.Future[None]") -> None:
    if not waiter.cancelled():
        waiter.set_result(None)


class Inference:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._intake = backend.intake
        self._plans = Plans(backend.intake.layouts)
        self._loop = asyncio.get_running_loop()

    @reports_errors
    async def ModelInfer(self, request: pb.ModelInferRequest, context: Any) -> bytes:
        """The response stays admitted until the call ends, since its client may never read it."""
        ticket = self._intake.open(context)
        context.add_done_callback(lambda _: self._intake.close(ticket))
        message = (await self.infer(request, ticket)).SerializeToString()
        self._intake.answered(ticket, len(message))
        return message

    @reports_errors
    async def ModelStreamInfer(self, requests: Any, context: Any) -> None:
        await InferStream(self._backend, self.infer, context).serve()

    async def infer(
        self, request: pb.ModelInferRequest, ticket: Ticket, carriage: Carriage | None = None
    ) -> pb.ModelInferResponse:
        ticket.id = request.id
        try:
            if request.parameters and (step := step_of(request)):
                async with self._backend.sequences.turn(step):
                    plan, deliveries = await self._run(request, ticket, carriage, step)
            else:
                plan, deliveries = await self._run(request, ticket, carriage, None)
        except Exception as error:
            self._intake.refuse(ticket, error)
        if failure := ticket.result and ticket.result.error:
            # A copy, or the ticket would lead to this frame, and so to the request's bytes.
            raise type(failure)(str(failure))
        response = pb.ModelInferResponse(
            model_name=name_of(plan.model), model_version=str(plan.model.id.version), id=request.id
        )
        rest = ticket.outputs
        for name, result in zip(plan.outputs, ticket.layout.results, strict=True):
            size = result.size
            data, rest = rest[:size], rest[size:]
            await self._deliver(ticket, plan, name, result, data, deliveries.get(name, (None, 0)), response)
        return response

    async def _run(
        self, request: pb.ModelInferRequest, ticket: Ticket, carriage: Carriage | None, step: Step | None
    ) -> tuple[Plan, dict[str, _Delivery]]:
        """Returns once the ticket has the engine's result. What it raises never reached the engine."""
        finding = find_model(self._backend.models, request.model_name, request.model_version)
        if step and not step.starts:
            finding = self._backend.sequences.join(ticket, step, finding)
        model = ticket.model = await finding
        if max(len(request.inputs), len(request.outputs)) > _MAX_TENSORS:
            raise InvalidRequestError(f"got {len(request.inputs)} inputs and {len(request.outputs)} outputs")
        inputs, parameters = request.inputs[:], request.parameters  # each access to a field is a call
        deliveries = {
            each.name: (
                span_of(self._backend.regions, each.parameters),
                integer(each.parameters, "classification"),
            )
            for each in request.outputs[:]
        }
        method = ""
        if parameters:
            ticket.timeout = integer(parameters, "timeout") / 1e6 or None
            ticket.priority, method = integer(parameters, "priority"), text(parameters, "vgf_method")
        announced = tuple([(each.name, each.datatype, tuple(each.shape[:])) for each in inputs])
        plan = self._plans.find(model, method, announced, tuple(deliveries))
        ticket.method, ticket.layout = plan.interface.method_name, plan.layout
        ticket.push_constants = check_push_constants(plan.interface.method, push_constants(parameters))
        sources = self._locate_inputs(
            ticket, inputs, request.raw_input_contents, carriage and carriage.inputs
        )
        _check_sizes(plan, sources)
        finished: asyncio.Future[None] = self._loop.create_future()
        ticket.done = partial(_wake, finished)

        async def prepare(memory: memoryview) -> None:
            """Whatever can refuse a request comes before it runs, and before it takes a sequence's id."""
            self._make_room(ticket, plan, deliveries, carriage)
            await _read_inputs(sources, memory)
            if step and step.starts:
                await self._backend.sequences.start(ticket, model, step)

        at_hand = [data for _, data in sources if not callable(data)]
        is_plain = len(at_hand) == len(sources) and not (
            step or carriage or any(map(any, deliveries.values()))
        )
        if step:
            await self._run_step(ticket, prepare, finished, step)
        else:
            await self._intake.submit(ticket, at_hand if is_plain else prepare)
            await finished
        return plan, deliveries

    async def _run_step(
        self, ticket: Ticket, data: Data, finished: "asyncio.Future[None]", step: Step
    ) -> None:
        """A step that is refused leaves its sequence as it was, so it can be sent again."""
        if ticket.layout.rows > 1:
            raise InvalidRequestError(
                f"a sequence takes one row at a time, not a batch of {ticket.layout.rows}"
            )
        ends = step.starts
        try:
            await self._intake.submit(ticket, data)
            ends = step.ends
            await finished
        finally:
            await self._backend.sequences.leave(ticket, ends=ends)

    def _make_room(
        self, ticket: Ticket, plan: Plan, deliveries: dict[str, _Delivery], carriage: Carriage | None
    ) -> None:
        """For the answer, in the form in which the client wants it."""
        size = 0
        for name, result in zip(plan.outputs, ticket.layout.results, strict=True):
            span, classes = deliveries.get(name, (None, 0))
            if classes:
                size += _BYTES_A_CLASS * math.prod(_ranking(plan, result, classes))
            elif span:
                span.check_fits(result.size)
            elif carriage:
                size += carriage.bytes_a_number(name) * math.prod(result.shape)
        if size:
            self._backend.ledger.admit_more(ticket, size)

    def _locate_inputs(
        self,
        ticket: Ticket,
        inputs: Sequence[InputTensor],
        raw: Sequence[bytes],
        carried: Sequence[Source] | None,
    ) -> list[Source]:
        spans = [span_of(self._backend.regions, tensor.parameters) for tensor in inputs]
        if raw:
            if len(raw) != spans.count(None):
                raise InvalidRequestError(f"got {len(raw)} raw_input_contents; expected {spans.count(None)}")
            carried = [(len(data), data) for data in raw[:]]
        contents, work_on = iter(carried or ()), self._intake.work_on
        sources: list[Source] = []
        for tensor, span in zip(inputs, spans, strict=True):
            if span:
                sources.append((span.size, partial(work_on, ticket, span.size, span.read)))
            elif carried is None:
                size = typed_size(tensor)
                sources.append((size, partial(work_on, ticket, size, read_typed, tensor)))
            elif tensor.contents.ListFields():
                raise InvalidRequestError(f"input {tensor.name!r} has contents, beside raw_input_contents")
            else:
                sources.append(next(contents))
        return sources

    async def _deliver(
        self,
        ticket: Ticket,
        plan: Plan,
        name: str,
        result: Header,
        data: bytes | memoryview,
        delivery: _Delivery,
        response: pb.ModelInferResponse,
    ) -> None:
        datatype, shape, work_on = DATATYPES[result.dtype], plan.shape_of(result), self._intake.work_on
        span, classes = delivery
        if classes:
            datatype, shape = "BYTES", _ranking(plan, result, classes)
            work = len(data) + _BYTES_A_CLASS * math.prod(shape)
            data = await work_on(ticket, work, classify, result, data, shape, plan.labels_of(result))
        tensor = response.outputs.add(name=name, datatype=datatype, shape=shape)
        if span:
            await work_on(ticket, len(data), span.write, memoryview(data))
            tensor.MergeFromString(placement(span.region.name, span.start - span.region.offset, len(data)))
            data = b""
        response.raw_output_contents.append(bytes(data))


def _ranking(plan: Plan, result: Header, classes: int) -> Shape:
    """The shape of an output's classification."""
    rows = ranked_rows(result.shape, has_batch_axis=plan.layout.has_batch_axis)
    return *rows, min(classes, math.prod(result.shape[len(rows) :]))


def _check_sizes(plan: Plan, sources: Sequence[Source]) -> None:
    rows = plan.layout.rows
    for header, (size, _), (_, row_bytes) in zip(plan.headers, sources, plan.layout.inputs, strict=True):
        if size != row_bytes * rows:
            raise InvalidRequestError(
                f"input {header.name!r} is {describe(header.dtype, header.shape)}: "
                f"expected {row_bytes * rows} bytes, got {size}"
            )


async def _read_inputs(sources: Sequence[Source], rest: memoryview) -> None:
    for size, source in sources:
        target, rest = rest[:size], rest[size:]
        if callable(source):
            await source(target)
        else:
            target[:] = source
