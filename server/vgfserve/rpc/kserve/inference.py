"""ModelInfer and ModelStreamInfer."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

from vgfserve.rpc.status import reports_errors
from vgfserve.serving import InvalidRequestError, Model, Service, Tensor

from ._generated import inference_pb2 as pb
from .lookup import find_model, name_of
from .shared_memory import SharedMemory, Span, integer
from .stream import InferStream
from .tensors import DATATYPES, classify, input_dtype, typed_contents

_T = TypeVar("_T")

_PUSH_CONSTANTS = "push_constants:"
_THREAD_BYTES = 256 << 10  # below this, a copy takes less time than handing it to a thread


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
    def __init__(self, service: Service, shared_memory: SharedMemory) -> None:
        self._service = service
        self._shared_memory = shared_memory
        # Not asyncio's own threads, where a copy could wait behind an upload.
        self._workers = ThreadPoolExecutor(4, "kserve")

    @reports_errors
    async def ModelInfer(self, request: pb.ModelInferRequest, context: Any) -> bytes:
        """The response stays in the quota until the call ends, since its client may never read it."""
        message = (await self._infer(request)).SerializeToString()
        quota, size = self._service.scheduler.quota, len(message)
        quota.used += size
        context.add_done_callback(lambda _: quota.give_back(size))
        return message

    @reports_errors
    async def ModelStreamInfer(self, requests: Any, context: Any) -> None:
        await InferStream(self._service, self._infer, context).serve()

    async def _infer(self, request: pb.ModelInferRequest) -> pb.ModelInferResponse:
        model = None
        try:
            model = await find_model(self._service, request.model_name, request.model_version)
            push_constants = _push_constants(request)
            deliveries = {
                output.name: _Delivery(
                    self._shared_memory.span(output.parameters),
                    integer(output.parameters.get("classification")),
                )
                for output in request.outputs
            }
            inputs = await self._read_inputs(model, request)
        except Exception as error:
            self._service.reject(model, error, request.id)
            raise
        outputs = await self._service.infer(
            model,
            inputs,
            request_id=request.id,
            timeout=integer(request.parameters.get("timeout")) / 1e6 or None,
            push_constants=push_constants,
            outputs=tuple(deliveries),
        )
        response = pb.ModelInferResponse(
            model_name=name_of(model), model_version=str(model.version), id=request.id
        )
        for output in outputs:
            await self._deliver(model, output, deliveries.get(output.name, _Delivery()), response)
        return response

    async def _read_inputs(self, model: Model, request: pb.ModelInferRequest) -> list[Tensor]:
        if len(request.inputs) > len(model.inputs):
            expected = [spec.name for spec in model.inputs]
            raise InvalidRequestError(f"got {len(request.inputs)} inputs; expected {expected}")
        spans = [self._shared_memory.span(tensor.parameters) for tensor in request.inputs]
        raw = request.raw_input_contents
        if raw and len(raw) != spans.count(None):
            raise InvalidRequestError(f"got {len(raw)} raw_input_contents; expected {spans.count(None)}")
        contents = iter(raw)
        tensors = []
        for tensor, span in zip(request.inputs, spans, strict=True):
            dtype = input_dtype(model, tensor)
            data: bytes | memoryview
            if span:
                data = await self._read_span(tensor.name, span)
            elif not raw:
                data = await self._work(tensor.ByteSize(), typed_contents, tensor)
            elif tensor.contents.ListFields():
                raise InvalidRequestError(f"input {tensor.name!r} has contents, beside raw_input_contents")
            else:
                data = next(contents)
            tensors.append(Tensor(tensor.name, dtype, tuple(tensor.shape), data))
        return tensors

    async def _read_span(self, name: str, span: Span) -> memoryview:
        """A small request can name a large span, so the limits come before the memory is taken."""
        self._service.settings.check_tensor(name, span.size)
        quota = self._service.scheduler.quota
        quota.take(span.size)
        try:
            return await self._work(span.size, span.read)
        finally:
            quota.give_back(span.size)

    async def _deliver(
        self, model: Model, output: Tensor, delivery: _Delivery, response: pb.ModelInferResponse
    ) -> None:
        datatype, shape, data = DATATYPES[output.dtype], output.shape, output.data
        if delivery.classes > 0:
            batched = any(spec.name == output.name and len(spec.shape) < len(shape) for spec in model.outputs)
            datatype = "BYTES"
            shape, data = await self._work(len(data), classify, output, delivery.classes, batched)
        tensor = response.outputs.add(name=output.name, datatype=datatype, shape=shape)
        if span := delivery.span:
            await self._work(len(data), span.write, data)
            tensor.parameters["shared_memory_region"].string_param = span.region.name
            tensor.parameters["shared_memory_offset"].int64_param = span.start - span.region.offset
            tensor.parameters["shared_memory_byte_size"].int64_param = len(data)
            data = b""
        response.raw_output_contents.append(bytes(data))

    async def _work(self, size: int, function: Callable[..., _T], *arguments: Any) -> _T:
        if size < _THREAD_BYTES:
            return function(*arguments)
        return await asyncio.get_running_loop().run_in_executor(self._workers, function, *arguments)
