"""Puts the services on a port, and runs them until a signal or a device fault."""

import asyncio
import logging
import signal
from contextlib import suppress
from dataclasses import dataclass

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc

from vgfclient import _wire
from vgfserve.rpc.access import Access, Tls
from vgfserve.rpc.address import Address
from vgfserve.rpc.kserve import add_kserve
from vgfserve.rpc.metrics import serve_metrics
from vgfserve.rpc.reflection import add_reflection
from vgfserve.rpc.workload_service import WorkloadServicer
from vgfserve.runtime import Context
from vgfserve.serving import PreconditionError, Service
from vgfserve.serving.settings import MIB, Settings

log = logging.getLogger(__name__)

EXIT_DEVICE_FAULT = 3
LIVENESS = "liveness"  # a health service that is SERVING from the start, before the models have loaded
_FAULT_NOTICE_SECONDS = 2.0  # how long health says NOT_SERVING before the process exits
_LAST_ANSWERS_SECONDS = 1.0
_STOP_SECONDS = 2.0


@dataclass(frozen=True)
class Endpoints:
    listen: Address
    metrics: Address | None
    tls: Tls | None
    access: Access
    shared_memory: bool
    drain_seconds: float
    max_connection_seconds: float


async def run_server(context: Context, settings: Settings, endpoints: Endpoints) -> int:
    """Returns the process's exit status."""
    service = Service(context, settings)
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, _on_signal, service, number)

    access = endpoints.access
    options = _options(settings, endpoints)
    server = grpc.aio.server(options=options, interceptors=[access] if access.has_tokens else [])
    WorkloadServicer(service, access).add_to(server)
    names = [_wire.SERVICE, add_kserve(server, service, shared_memory=endpoints.shared_memory)]
    status = health.aio.HealthServicer()
    health_pb2_grpc.add_HealthServicer_to_server(status, server)
    add_reflection(server, [*names, health.SERVICE_NAME])

    async def report(serving: int) -> None:
        for name in ("", *names):
            await status.set(name, serving)

    async def report_started() -> None:
        await service.started.wait()
        await report(health_pb2.HealthCheckResponse.SERVING)

    await status.set(LIVENESS, health_pb2.HealthCheckResponse.SERVING)
    await report(health_pb2.HealthCheckResponse.NOT_SERVING)
    starting = asyncio.create_task(report_started())
    if not settings.models:
        await starting
    fields = _listen(server, service, endpoints)
    await server.start()
    device = {"device": context.info.name, "backend": context.backend, "uploads": settings.uploads}
    log.info("listening", extra=fields | device)

    await service.stopping.wait()
    starting.cancel()
    await report(health_pb2.HealthCheckResponse.NOT_SERVING)
    with suppress(TimeoutError):
        async with asyncio.timeout(endpoints.drain_seconds):
            while service.live and service.has_work:
                await asyncio.sleep(0.01)
    if not service.live:
        await status.enter_graceful_shutdown()
        await asyncio.sleep(_FAULT_NOTICE_SECONDS)
    # gRPC would wait on for a connection whose socket is full.
    await asyncio.wait([asyncio.create_task(server.stop(_LAST_ANSWERS_SECONDS))], timeout=_STOP_SECONDS)
    service.close()
    log.info("stopped")
    return 0 if service.live else EXIT_DEVICE_FAULT


def _on_signal(service: Service, number: signal.Signals) -> None:
    log.info("draining", extra={"signal": number.name})
    asyncio.get_running_loop().remove_signal_handler(number)
    signal.signal(number, signal.SIG_DFL)  # a second one ends the process at once
    service.drain()


def _options(settings: Settings, endpoints: Endpoints) -> list[tuple[str, int]]:
    # KServe sends a whole request, or a whole model, as one message.
    largest = max(settings.max_tensor_bytes, settings.max_model_bytes) + 4 * MIB
    return [
        ("grpc.max_receive_message_length", min(largest, 2**31 - 1)),
        ("grpc.http2.max_frame_size", 4 * MIB),
        ("grpc.so_reuseport", 0),  # or a second server would silently share the port
        # Clients look for new replicas only when they reconnect. Open calls stay on the old connection.
        ("grpc.max_connection_age_ms", int(1000 * endpoints.max_connection_seconds)),
        # A client that vanishes must give back its streams and their state.
        ("grpc.keepalive_time_ms", 60_000),
        ("grpc.http2.max_pings_without_data", 0),
        ("grpc.http2.min_ping_interval_without_data_ms", 10_000),
        ("grpc.http2.max_ping_strikes", 0),
    ]


def _listen(server: grpc.aio.Server, service: Service, endpoints: Endpoints) -> dict[str, str]:
    """The addresses taken, for the log. Port 0 stands for any free one."""
    address = endpoints.listen
    credentials = endpoints.tls.credentials() if endpoints.tls else None
    try:
        port = (
            server.add_secure_port(str(address), credentials)
            if credentials
            else server.add_insecure_port(str(address))
        )
    except RuntimeError:
        raise PreconditionError(
            f"cannot listen on {address}: it is in use, or not an address of this machine"
        ) from None
    fields = {"address": str(address._replace(port=port))}
    if endpoints.metrics:
        try:
            port = serve_metrics(service, *endpoints.metrics).server_port
        except OSError as error:
            raise PreconditionError(
                f"cannot serve metrics on {endpoints.metrics}: {error.strerror}"
            ) from None
        fields["metrics"] = str(endpoints.metrics._replace(port=port))
    return fields
