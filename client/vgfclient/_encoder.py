"""Requests to wire messages."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from . import _wire
from ._arrays import as_array
from ._errors import invalid
from ._generated import workload_service_pb2 as pb
from ._types import Model

Inputs: TypeAlias = Mapping[str, Any]
PushConstants: TypeAlias = Mapping[str, Any] | Mapping[int, Any] | Mapping[str | int, Any]

MAPPINGS = (dict, Mapping)  # dict comes first, since checking against an abstract class is slow


@dataclass(slots=True)
class RequestOptions:
    push_constants: PushConstants | None
    outputs: Iterable[str] | None
    timeout: float | None


class Encoder:
    """For one thread at a time. Its messages are a copy, so the caller may reuse its arrays.

    Consecutive requests nearly always differ only in id and data, so it keeps the rest of the last one.
    """

    def __init__(self) -> None:
        self._description: object = None
        self._request = pb.RunWorkloadRequest()
        self._size = 0

    def run(self, request_id: int, inputs: Inputs, model: Model, options: RequestOptions) -> list[bytes]:
        if not isinstance(inputs, MAPPINGS):
            names = [spec.name for spec in model.inputs]
            raise invalid(f"expected a dict of arrays with the keys {names}, got {type(inputs).__name__}")
        payloads = _payloads(options.push_constants) if options.push_constants else None
        arrays = {}
        for key, value in inputs.items():
            name = str(key)
            arrays[name] = as_array(name, value, model.inputs)
        return self._encode(request_id, "", arrays, payloads, options)

    def call(
        self, request_id: int, method: str, arguments: Sequence[Any], model: Model, options: RequestOptions
    ) -> list[bytes]:
        """A wrong method or count is left to the server, which names the signature."""
        if not (isinstance(method, str) and method):
            raise invalid(f"expected the name of a method among {list(model.methods)}, got {method!r}")
        payloads = _payloads(options.push_constants) if options.push_constants else None
        found = model.methods.get(method)
        specs = found.arguments if found and len(found.arguments) == len(arguments) else ()
        arrays = {}
        for position, value in enumerate(arguments):
            arrays[position] = as_array(position, value, specs)
        return self._encode(request_id, method, arrays, payloads, options)

    def _encode(
        self,
        request_id: int,
        method: str,
        arrays: Mapping[Any, _wire.Array],
        payloads: dict[str, bytes] | None,
        options: RequestOptions,
    ) -> list[bytes]:
        description: list[object] = [method, payloads, options.outputs, options.timeout]
        flat: list[Any] = []
        for key, array in arrays.items():
            description += key, array.dtype, array.shape
            flat.append(array.ravel())
        if description != self._description:
            request = pb.RunWorkloadRequest(method=method, push_constants=payloads, outputs=options.outputs)
            if options.timeout is not None:
                request.timeout_us = max(1, int(options.timeout * 1e6))
            for key, array in arrays.items():
                data_type = _wire.DATA_TYPES[array.dtype]
                request.inputs.add(name="" if method else key, data_type=data_type, shape=array.shape)
            self._size = sum(array.nbytes for array in flat)
            self._description, self._request = description, request
        self._request.id = request_id
        if self._size > _wire.CHUNK_BYTES:
            return list(_wire.serialize(self._request, [_wire.flat_bytes(array) for array in flat]))
        return [b"".join((_wire.data_prefix(self._size), *flat, self._request.SerializeToString()))]


def _payloads(push_constants: PushConstants) -> dict[str, bytes]:
    payloads = {}
    for executable, payload in push_constants.items():
        try:
            if isinstance(payload, np.ndarray):
                payload = _wire.flat_bytes(payload.astype(payload.dtype.newbyteorder("<"), copy=False))
            payloads[str(executable)] = memoryview(payload).tobytes()
        except TypeError:
            raise invalid(f"the push constants of {executable!r} must be bytes or an array") from None
    return payloads
