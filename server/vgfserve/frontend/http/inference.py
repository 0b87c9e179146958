"""POST /v2/models/NAME/infer: JSON, followed by any binary tensors."""

import json
import math
from collections.abc import Callable
from functools import partial
from typing import Any

from vgfserve.errors import InvalidRequestError, ServiceError
from vgfserve.frontend.backend import Backend
from vgfserve.frontend.kserve import DTYPES, Carriage, Inference, Source, flag, integer, pb, raw_input
from vgfserve.frontend.layouts import MAX_RANK
from vgfserve.frontend.ticket import Ticket

from .arrays import BYTES_A_NUMBER, INDEX, Array, cut_arrays, write_numbers, write_strings
from .body import Body
from .documents import copy_parameters, field, filling_a_message, objects, parse_object
from .exchange import JSON, Exchange

_JSON_LENGTH = "Inference-Header-Content-Length"


class HttpInference:
    def __init__(self, backend: Backend, inference: Inference) -> None:
        self._backend = backend
        self._intake = backend.intake
        self._inference = inference

    async def serve(self, exchange: Exchange, name: str, version: str) -> None:
        """The answer stays admitted until it has been written, since its client may never read it."""
        ticket = self._intake.open(exchange)
        try:
            request = pb.ModelInferRequest(model_name=name, model_version=version)
            try:
                with Body(exchange, self._backend.ledger) as body:
                    carried = await self._read(exchange, body, ticket, request)
                    is_binary = _binary_outputs(request)
                    carriage = Carriage(carried, lambda name: 0 if is_binary(name) else BYTES_A_NUMBER)
                    response = await self._inference.infer(request, ticket, carriage)
            except ServiceError as error:
                if not ticket.result:
                    ticket.id = request.id
                    self._intake.refuse(ticket, error)
                raise
            if ticket.sequence:
                exchange.note_step(ticket.sequence, ends=flag(request.parameters, "sequence_end"))
            del carried, carriage
            answer, headers = await self._write(ticket, response, is_binary)
            del response
            self._intake.answered(ticket, len(answer))
            await exchange.answer(answer, headers)
        finally:
            self._intake.close(ticket)

    async def _read(
        self, exchange: Exchange, body: Body, ticket: Ticket, request: pb.ModelInferRequest
    ) -> list[Source]:
        """Fills the request in. Its inputs' bytes stay where they are, until they have been admitted."""
        given = exchange.request.headers.get(_JSON_LENGTH)
        if given is not None and not (given.isascii() and given.isdecimal() and len(given) < 20):
            raise InvalidRequestError(f"{_JSON_LENGTH} must be a number of bytes, not {given[:80]!r}")
        length = None if given is None else int(given)
        if length == 0:
            return await self._read_raw(body, request)
        if length and body.length is not None and length > body.length:
            raise InvalidRequestError(f"{_JSON_LENGTH} is {length}, but the body has {body.length} bytes")
        text = await body.read(length, self._backend.settings.max_json_bytes, "--max-json-bytes")
        if length and len(text) < length:
            raise InvalidRequestError(f"{_JSON_LENGTH} is {length}, but the body has {len(text)} bytes")
        rest, arrays = cut_arrays(text)
        try:
            document = parse_object(rest)
        except InvalidRequestError as error:
            hint = f"Is {_JSON_LENGTH} right?" if length else f"Binary tensors need {_JSON_LENGTH}"
            raise InvalidRequestError(
                f"{error}. {hint}" if length or b"binary_data_size" in rest else error
            ) from None
        with filling_a_message():
            tensors = _fill(request, document)
        sources = [
            self._locate(body, ticket, tensor, entry, arrays)
            for tensor, entry in zip(request.inputs, tensors, strict=True)
        ]
        return await _ending_with(body, [source for source in sources if source])

    def _locate(
        self, body: Body, ticket: Ticket, tensor: Any, entry: dict[str, Any], arrays: list[Array]
    ) -> Source | None:
        """None if it is in shared memory."""
        name, parameters, index = tensor.name[:80], tensor.parameters, entry.get(INDEX)
        if entry.get("data") is not None:
            raise InvalidRequestError(f"the data of input {name!r} must be an array of numbers")
        places = [index is not None, "binary_data_size" in parameters, "shared_memory_region" in parameters]
        if sum(places) != 1:
            raise InvalidRequestError(
                f"input {name!r} needs exactly one of 'data' and the parameters 'binary_data_size' and "
                "'shared_memory_region'"
            )
        if places[1]:
            return integer(parameters, "binary_data_size"), body.read_into
        if type(index) is not int or not 0 <= index < len(arrays):
            return None if places[2] else (0, b"")
        dtype, count = DTYPES.get(tensor.datatype), len(arrays[index])
        if dtype is None:
            return 0, b""  # it is refused for its datatype, with those that the model takes
        if count != math.prod(tensor.shape):
            shape = list(tensor.shape)
            raise InvalidRequestError(
                f"input {name!r} has the shape {shape}, but its data has {count} values"
            )
        size = count * dtype.itemsize
        work = count * BYTES_A_NUMBER
        return size, partial(self._intake.work_on, ticket, work, arrays[index].read, name, dtype)

    async def _read_raw(self, body: Body, request: pb.ModelInferRequest) -> list[Source]:
        """The whole body is one row of the model's only input."""
        if body.length is None:
            raise InvalidRequestError(f"with {_JSON_LENGTH}: 0, give a Content-Length and no compression")
        await raw_input(self._backend.models, request, body.length)
        request.parameters["binary_data_output"].bool_param = True
        return [(body.length, body.read_into)]

    async def _write(
        self, ticket: Ticket, response: pb.ModelInferResponse, is_binary: Callable[[str], bool]
    ) -> tuple[bytes, dict[str, str]]:
        entries, tails = [], []
        for tensor, data in zip(response.outputs, response.raw_output_contents, strict=True):
            entry: dict[str, object] = {
                "name": tensor.name,
                "datatype": tensor.datatype,
                "shape": tensor.shape[:],
            }
            array = b""
            if tensor.parameters:
                pass  # it is in shared memory, and perf_analyzer would take any parameters for a binary size
            elif is_binary(tensor.name):
                entry["parameters"] = {"binary_data_size": len(data)}
                tails.append(data)
            else:
                array = b', "data": ' + await self._as_text(ticket, tensor.datatype, data)
            entries.append(b"%s%s}" % (json.dumps(entry).encode()[:-1], array))
        head = {"model_name": response.model_name, "model_version": response.model_version}
        head |= {"id": response.id} if response.id else {}
        text = b'%s, "outputs": [%s]}' % (json.dumps(head).encode()[:-1], b", ".join(entries))
        if not tails:
            return text, {"Content-Type": JSON}
        return b"".join([text, *tails]), {
            "Content-Type": "application/octet-stream",
            _JSON_LENGTH: str(len(text)),
        }

    async def _as_text(self, ticket: Ticket, datatype: str, data: bytes) -> bytes:
        if datatype == "BYTES":
            return await self._intake.work_on(ticket, len(data), write_strings, data)
        dtype = DTYPES[datatype]
        size = len(data) // dtype.itemsize * BYTES_A_NUMBER
        return await self._intake.work_on(ticket, size, write_numbers, dtype, data)


def _fill(request: pb.ModelInferRequest, document: dict[str, Any]) -> list[dict[str, Any]]:
    """Returns the document's inputs."""
    request.id = field(document, "id", str, "")
    copy_parameters(document, request.parameters)
    inputs = objects(document, "inputs", required=True)
    for entry in inputs:
        shape = field(entry, "shape", list)
        if len(shape) > MAX_RANK or not all(type(size) is int and size >= 0 for size in shape):
            raise InvalidRequestError(f"a shape is an array of sizes, not {shape!r:.80}")
        name, datatype = field(entry, "name", str), field(entry, "datatype", str)
        copy_parameters(entry, request.inputs.add(name=name, datatype=datatype, shape=shape).parameters)
    for entry in objects(document, "outputs"):
        copy_parameters(entry, request.outputs.add(name=field(entry, "name", str)).parameters)
    return inputs


def _binary_outputs(request: pb.ModelInferRequest) -> Callable[[str], bool]:
    """By name, whether an output is wanted as bytes."""
    default = flag(request.parameters, "binary_data_output")
    named = {each.name: flag(each.parameters, "binary_data", default) for each in request.outputs}
    return lambda name: named.get(name, default)


async def _ending_with(body: Body, sources: list[Source]) -> list[Source]:
    """Makes sure that nothing follows the last binary tensor, before the request runs."""
    binary = [index for index, (_, read) in enumerate(sources) if read == body.read_into]
    expected = sum(sources[index][0] for index in binary)
    if body.length is not None and body.length - body.position != expected:
        raise InvalidRequestError(
            f"{body.length - body.position} bytes follow the JSON, but its inputs' binary_data_size "
            f"add up to {expected}. Is {_JSON_LENGTH} right?"
        )

    async def read_last(target: memoryview) -> None:
        await body.read_into(target)
        await body.expect_end()

    if binary:
        sources[binary[-1]] = sources[binary[-1]][0], read_last
    else:
        await body.expect_end()
    return sources
