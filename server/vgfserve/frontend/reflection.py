"""Server reflection, over both our descriptors and KServe's."""

from collections.abc import Iterable
from typing import Any

import grpc
from google.protobuf import descriptor_pb2, descriptor_pool, text_format
from grpc_reflection.v1alpha import reflection, reflection_pb2

from vgfserve.frontend.kserve import POOL

_VERSION_1 = "grpc.reflection.v1.ServerReflection"


class _BothPools:
    """KServe's descriptors have their own pool, since tritonclient puts the same names in the default."""

    def __getattr__(self, lookup: str) -> Any:
        def find(*arguments: object) -> Any:
            try:
                return getattr(POOL, lookup)(*arguments)
            except KeyError:
                return getattr(descriptor_pool.Default(), lookup)(*arguments)

        return find


def _describe_version_1() -> None:
    """It has the same messages as v1alpha, which is the only one that gRPC has a descriptor for."""
    file = descriptor_pb2.FileDescriptorProto.FromString(reflection_pb2.DESCRIPTOR.serialized_pb)
    text = text_format.MessageToString(file).replace("v1alpha", "v1")
    file = text_format.Parse(text, descriptor_pb2.FileDescriptorProto())
    file.ClearField("options")  # which call it deprecated
    POOL.Add(file)


def add_reflection(server: grpc.aio.Server, services: Iterable[str]) -> None:
    _describe_version_1()
    servicer = reflection.aio.ReflectionServicer(
        [*services, _VERSION_1, reflection.SERVICE_NAME], _BothPools()
    )
    handler = grpc.stream_stream_rpc_method_handler(
        servicer.ServerReflectionInfo,
        reflection_pb2.ServerReflectionRequest.FromString,
        reflection_pb2.ServerReflectionResponse.SerializeToString,
    )
    server.add_generic_rpc_handlers(
        [
            grpc.method_handlers_generic_handler(name, {"ServerReflectionInfo": handler})
            for name in (_VERSION_1, reflection.SERVICE_NAME)
        ]
    )
