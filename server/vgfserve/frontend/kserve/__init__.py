"""Internal: the KServe v2 protocol, with Triton's extensions."""

from typing import Any

import grpc

from vgfserve.frontend.backend import Backend

from ._generated import inference_pb2 as pb
from .inference import Carriage, Inference, Source
from .lookup import raw_input
from .metadata import Metadata
from .parameters import flag, integer
from .repository import Repository
from .shared_memory import SharedMemory
from .tensors import DTYPES

__all__ = [
    "DTYPES",
    "POOL",
    "Carriage",
    "Inference",
    "KServe",
    "Source",
    "add_kserve",
    "flag",
    "integer",
    "pb",
    "raw_input",
]

# Our descriptors are not in protobuf's default pool, where tritonclient puts its own of the same names.
POOL = pb.DESCRIPTOR.pool
_SERVICE = pb.DESCRIPTOR.services_by_name["GRPCInferenceService"]


class KServe:
    """Its calls, which both transports share."""

    def __init__(self, backend: Backend) -> None:
        self.inference = Inference(backend)
        parts = Metadata(backend), self.inference, Repository(backend), SharedMemory(backend.regions)
        self.calls: dict[str, Any] = {
            name: getattr(part, name)
            for name in _SERVICE.methods_by_name
            for part in parts
            if hasattr(part, name)
        }


def add_kserve(server: grpc.aio.Server, kserve: KServe) -> str:
    """Returns the full name of the gRPC service."""
    handlers: dict[str, Any] = {}
    for method in _SERVICE.methods:
        behaviour = kserve.calls[method.name]
        request, response = getattr(pb, method.input_type.name), getattr(pb, method.output_type.name)
        if method.server_streaming:
            handlers[method.name] = grpc.stream_stream_rpc_method_handler(behaviour, request.FromString)
        else:
            # Inference serializes its own responses, to count their bytes.
            serialize = None if response is pb.ModelInferResponse else response.SerializeToString
            handlers[method.name] = grpc.unary_unary_rpc_method_handler(
                behaviour, request.FromString, serialize
            )
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(_SERVICE.full_name, handlers)])
    return str(_SERVICE.full_name)
