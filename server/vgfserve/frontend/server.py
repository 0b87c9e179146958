"""Puts the gRPC services on a port."""

import asyncio
import logging
from typing import Any

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc

from vgfclient.shared import SERVICE
from vgfserve.errors import PreconditionError
from vgfserve.frontend.backend import Backend
from vgfserve.frontend.kserve import KServe, add_kserve
from vgfserve.frontend.reflection import add_reflection
from vgfserve.frontend.workload_service import WorkloadServicer
from vgfserve.protocol.control import Health
from vgfserve.protocol.listener import Certificates, Listener
from vgfserve.protocol.settings import MIB, Settings

LIVENESS = "liveness"  # a health service that is SERVING from the start, before the models have loaded
_LAST_ANSWERS_SECONDS = 1.0
_STOP_SECONDS = 2.0


class GrpcServer:
    """Make it on the event loop."""

    def __init__(self, listener: Listener, backend: Backend, kserve: KServe) -> None:
        self._listener = listener
        self._certificates = backend.access.certificates  # those that gRPC has
        self._backend = backend
        for handler in logging.root.handlers:
            handler.addFilter(_is_news)
        access = backend.access
        options = _options(backend.settings, listener)
        self._server = grpc.aio.server(options=options, interceptors=[access] if access.has_tokens else [])
        WorkloadServicer(backend).add_to(self._server)
        self._services = [SERVICE, add_kserve(self._server, kserve)]
        self._health = health.aio.HealthServicer()
        health_pb2_grpc.add_HealthServicer_to_server(self._health, self._server)
        add_reflection(self._server, [*self._services, health.SERVICE_NAME])

    async def listen(self) -> None:
        address, pem = self._listener.address, self._backend.access.certificates
        try:
            if pem:
                credentials = grpc.dynamic_ssl_server_credentials(
                    _configuration(pem),
                    self._new_certificates,
                    require_client_authentication=bool(pem.client_ca),
                )
                self._server.add_secure_port(str(address), credentials)
            else:
                self._server.add_insecure_port(str(address))
        except RuntimeError:
            raise PreconditionError(f"cannot listen on {address}: it is in use") from None
        await self._server.start()

    async def report_health(self, health: Health) -> None:
        live, _, ready = self._backend.health = health
        answers = health_pb2.HealthCheckResponse
        for name, is_serving in {LIVENESS: live, **dict.fromkeys(["", *self._services], ready)}.items():
            await self._health.set(name, answers.SERVING if is_serving else answers.NOT_SERVING)

    async def stop(self) -> None:
        # gRPC would wait on for a connection whose socket is full.
        await asyncio.wait(
            [asyncio.create_task(self._server.stop(_LAST_ANSWERS_SECONDS))], timeout=_STOP_SECONDS
        )

    def _new_certificates(self) -> Any:
        """gRPC asks at each handshake, in a thread of its own. None keeps those that it has."""
        before, pem = self._certificates, self._backend.access.certificates
        self._certificates = pem
        return _configuration(pem) if pem and pem != before else None


def _configuration(pem: Certificates) -> grpc.ServerCertificateConfiguration:
    return grpc.ssl_server_certificate_configuration([(pem.key, pem.certificate)], pem.client_ca)


def _is_news(record: logging.LogRecord) -> bool:
    """gRPC logs an error, with a traceback, for each client that leaves while its answer is being sent."""
    return not (record.exc_info and isinstance(record.exc_info[1], grpc.aio.InternalError))


def _options(settings: Settings, listener: Listener) -> list[tuple[str, int]]:
    # KServe sends a whole request, or a whole model, as one message.
    largest = max(settings.max_tensor_bytes, settings.max_model_bytes) + 4 * MIB
    return [
        ("grpc.max_receive_message_length", min(largest, 2**31 - 1)),
        ("grpc.enable_channelz", 0),  # nothing reads its counts
        ("grpc.http2.max_frame_size", 4 * MIB),
        # The supervisor has made sure that the port is ours.
        ("grpc.so_reuseport", int(settings.front_ends > 1)),
        # Clients look for new replicas only when they reconnect. Open calls stay on the old connection.
        ("grpc.max_connection_age_ms", int(1000 * listener.max_connection_seconds)),
        # A client that vanishes must give back its streams and their state.
        ("grpc.keepalive_time_ms", 60_000),
        ("grpc.http2.max_pings_without_data", 0),
        ("grpc.http2.min_ping_interval_without_data_ms", 10_000),
        ("grpc.http2.max_ping_strikes", 0),
    ]
