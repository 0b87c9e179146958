"""An OTLP receiver on loopback, which keeps the spans that it is sent."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import grpc
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2, trace_service_pb2_grpc

from tests.support.server import wait_until


def attributes(message):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in message.attributes}


class Collector(trace_service_pb2_grpc.TraceServiceServicer):
    def __init__(self, port):
        self.spans, self.resource, self.headers = [], {}, {}
        self.answers = threading.Event()  # clear it, and the collector hangs
        self.answers.set()
        self.refuses = False
        self.exports = 0
        # The variables that lead a server here, and override any of the test's own process.
        self.environment = {name: "" for name in os.environ if name.startswith("OTEL_")} | {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{port}",
            "OTEL_EXPORTER_OTLP_HEADERS": "api-key=dummy",
            "OTEL_BSP_SCHEDULE_DELAY": "10",
        }

    def Export(self, request, context):
        self.exports += 1
        self.answers.wait()
        if self.refuses:
            context.abort(grpc.StatusCode.PERMISSION_DENIED, "not today")
        self.headers = dict(context.invocation_metadata())
        for batch in request.resource_spans:
            self.resource = attributes(batch.resource)
            self.spans += [span for scope in batch.scope_spans for span in scope.spans]
        return trace_service_pb2.ExportTraceServiceResponse()

    def trace(self, trace_id):
        """Its spans by name, once the last of them has come."""

        def find():
            found = {span.name: span for span in self.spans if span.trace_id.hex() == trace_id}
            return "infer" in found and found

        return wait_until(find, "the trace")


@contextmanager
def running_collector():
    server = grpc.server(ThreadPoolExecutor(2))
    collector = Collector(server.add_insecure_port("127.0.0.1:0"))
    trace_service_pb2_grpc.add_TraceServiceServicer_to_server(collector, server)
    server.start()
    try:
        yield collector
    finally:
        collector.answers.set()
        server.stop(0)
