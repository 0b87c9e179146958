"""The surface of a running server: its RPCs, by reflection, and its metrics."""

import grpc
from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorProto
from grpc_reflection.v1alpha.reflection_pb2 import ServerReflectionRequest
from grpc_reflection.v1alpha.reflection_pb2_grpc import ServerReflectionStub
from prometheus_client.parser import text_string_to_metric_families

from tests.released.installation import MANAGE_TOKEN, PATIENCE
from tests.released.surface import Surface


def reflected_files(server):
    with grpc.insecure_channel(server.address) as channel:

        def ask(**question):
            (answer,) = ServerReflectionStub(channel).ServerReflectionInfo(
                iter([ServerReflectionRequest(**question)]),
                metadata=[("authorization", f"Bearer {MANAGE_TOKEN}")],
                timeout=PATIENCE,
            )
            return answer

        return [
            FileDescriptorProto.FromString(file)
            for service in ask(list_services="").list_services_response.service
            for file in ask(
                file_containing_symbol=service.name
            ).file_descriptor_response.file_descriptor_proto
        ]


def rpc_surface(files):
    surface = Surface()
    for file in files:
        for service in file.service:
            for method in service.method:
                surface.offer(
                    f"{file.package}.{service.name}/{method.name}",
                    f"takes {'a stream of' if method.client_streaming else 'one'} {method.input_type}",
                    f"returns {'a stream of' if method.server_streaming else 'one'} {method.output_type}",
                )
        _add_types(surface, file.package, file.message_type, file.enum_type)
    return surface


def _add_types(surface, scope, messages, enums):
    for enum in enums:
        for value in enum.value:
            surface.offer(f"{scope}.{enum.name}.{value.name}", f"has number {value.number}")
    for message in messages:
        path = f"{scope}.{message.name}"
        surface.offer(path)
        for field in message.field:
            oneof = message.oneof_decl[field.oneof_index].name if field.HasField("oneof_index") else None
            surface.offer(
                f"{path}.{field.name}",
                f"has number {field.number}",
                f"has type {field.type_name or FieldDescriptorProto.Type.Name(field.type)}",
                "is repeated" if field.label == field.LABEL_REPEATED else "is single",
                f"belongs to {oneof}" if oneof else "stands alone",
            )
        _add_types(surface, path, message.nested_type, message.enum_type)


def metric_samples(scrape):
    return [
        (family, sample) for family in text_string_to_metric_families(scrape) for sample in family.samples
    ]


def metric_surface(scrape):
    surface = Surface()
    for family, sample in metric_samples(scrape):
        surface.offer(
            sample.name, f"belongs to a {family.type}", *(f"has label {key}" for key in sample.labels)
        )
        if "le" in sample.labels:
            surface.offer(sample.name, f"has bucket {sample.labels['le']}")
    return surface
