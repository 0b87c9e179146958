"""Internal: the KServe v2 gRPC protocol, with Triton's extensions."""

from typing import Any

import grpc

from vgfserve.frontend.backend import Backend

from ._generated import inference_pb2 as pb
from .inference import Inference
from .metadata import Metadata
from .repository import Repository
from .shared_memory import SharedMemory

# Our descriptors are not in protobuf's default pool, where tritonclient puts its own of the same names.
POOL = pb.DESCRIPTOR.pool


def add_kserve(server: grpc.aio.Server, backend: Backend) -> str:
    """Returns the full name of the gRPC service."""
    parts = (Metadata(backend), Inference(backend), Repository(backend), SharedMemory(backend.regions))
    description = pb.DESCRIPTOR.services_by_name["GRPCInferenceService"]
    handlers: dict[str, Any] = {}
    for method in description.methods:
        (behaviour,) = (getattr(part, method.name) for part in parts if hasattr(part, method.name))
        request, response = getattr(pb, method.input_type.name), getattr(pb, method.output_type.name)
        if method.server_streaming:
            handlers[method.name] = grpc.stream_stream_rpc_method_handler(behaviour, request.FromString)
        else:
            # Inference serializes its own responses, to count their bytes.
            serialize = None if response is pb.ModelInferResponse else response.SerializeToString
            handlers[method.name] = grpc.unary_unary_rpc_method_handler(
                behaviour, request.FromString, serialize
            )
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(description.full_name, handlers)])
    return str(description.full_name)
