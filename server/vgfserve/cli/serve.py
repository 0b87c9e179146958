"""`vgf-serve serve`."""

import logging
import os
import re
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from .errors import CommandError
from .options import PRECISION_HELP, PrecisionName

log = logging.getLogger(__name__)

_SIZE = re.compile(r"(\d+(?:\.\d+)?) *(?:([kmgt])(i?))?b?", re.IGNORECASE)
_URL = re.compile(r"([a-z][a-z0-9+.-]+):/", re.IGNORECASE)  # a Path has merged its two slashes


def _size(text: str) -> int:
    match = _SIZE.fullmatch(str(text).strip())
    if not match:
        raise typer.BadParameter(f"expected a size such as 1000000, 500MB or 2GiB, got {text!r}")
    number, prefix, binary = match.groups()
    return int(float(number) * (1024 if binary else 1000) ** " kmgt".index((prefix or " ").lower()))


def _option(name: str, text: str, panel: str | None = None, **settings: Any) -> Any:
    variable = "VGF_SERVE_" + name.upper().replace("-", "_")
    return typer.Option(
        f"--{name}", help=text, envvar=variable, show_envvar=False, rich_help_panel=panel, **settings
    )


def _access(name: str, text: str, **settings: Any) -> Any:
    return _option(name, text, "Access", **settings)


def _count(name: str, text: str) -> Any:
    return _option(name, text, "Limits", min=1, metavar="N")


def _bytes(name: str, text: str) -> Any:
    return _option(name, text, "Limits", parser=_size, metavar="SIZE")


def _seconds(name: str, text: str, least: float = 0.001) -> Any:
    return _option(name, text, "Limits", min=least, max=1e6, metavar="SECONDS")


def serve(
    listen: Annotated[str, _option("listen", "For gRPC.", metavar="HOST:PORT")] = "127.0.0.1:50051",
    http_listen: Annotated[
        str, _option("http-listen", "For KServe v2 over HTTP.", metavar="HOST:PORT|off")
    ] = "off",
    metrics_listen: Annotated[
        str, _option("metrics-listen", "For /metrics, /live and /ready.", metavar="HOST:PORT|off")
    ] = "127.0.0.1:9464",
    store: Annotated[
        Path | None,
        _option("store", "Keeps uploads.", metavar="DIR", show_default="~/.local/share/vgf-serve"),
    ] = None,
    models: Annotated[
        str | None,
        _option("models", "Serves and watches name.vgf and name/1/model.vgf.", metavar="DIR|s3://…"),
    ] = None,
    cache_dir: Annotated[
        Path | None,
        _option("cache-dir", "Keeps compiled kernels.", metavar="DIR", show_default="~/.cache/vgf-serve"),
    ] = None,
    device: Annotated[
        str,
        _option("device", "The Vulkan device; 0,1 runs an engine on each.", metavar="auto|gpu|cpu|INDEX,..."),
    ] = "auto",
    front_ends: Annotated[
        int | None,
        _option(
            "front-ends",
            "Processes that share the port.",
            min=1,
            max=64,
            metavar="N",
            show_default="1 for every 3 CPUs, up to 8",
        ),
    ] = None,
    keep_gpu_awake: Annotated[
        bool, _option("keep-gpu-awake", "Keep an NVIDIA GPU's clocks up under light load.")
    ] = False,
    strict_readiness: Annotated[
        bool, _option("strict-readiness", "Be ready only while every model can be served.")
    ] = False,
    strict_versions: Annotated[
        bool,
        _option("strict-versions", "Refuse a version that changes the signature, or overwrites another."),
    ] = False,
    backend: Annotated[
        str, _option("backend", "How graphs are run.", metavar="auto|compute|data-graph")
    ] = "auto",
    precision: Annotated[
        PrecisionName, _option("precision", PRECISION_HELP, case_sensitive=False)
    ] = "default",
    log_level: Annotated[
        Literal["debug", "info", "warning", "error"],
        _option("log-level", "debug logs every request.", case_sensitive=False),
    ] = "info",
    log_format: Annotated[
        Literal["text", "json"], _option("log-format", "One line an event, either way.", case_sensitive=False)
    ] = "text",
    tls_cert: Annotated[Path | None, _access("tls-cert", "Certificate chain, PEM.", metavar="FILE")] = None,
    tls_key: Annotated[Path | None, _access("tls-key", "Its private key, PEM.", metavar="FILE")] = None,
    tls_client_ca: Annotated[
        Path | None, _access("tls-client-ca", "Requires client certificates signed by it.", metavar="FILE")
    ] = None,
    run_token: Annotated[list[str] | None, _access("run-token", "May run and list.", metavar="TOKEN")] = None,
    manage_token: Annotated[
        list[str] | None, _access("manage-token", "May also upload and delete.", metavar="TOKEN")
    ] = None,
    run_token_file: Annotated[Path | None, _access("run-token-file", "One a line.", metavar="FILE")] = None,
    manage_token_file: Annotated[
        Path | None, _access("manage-token-file", "One a line.", metavar="FILE")
    ] = None,
    allow_unauthenticated: Annotated[
        bool,
        _access("allow-unauthenticated", "Listen beyond loopback with no tokens or client certificates."),
    ] = False,
    uploads: Annotated[
        Literal["all", "graphs", "none"] | None,
        _access(
            "uploads",
            "What clients may send.",
            case_sensitive=False,
            show_default="all on loopback, else graphs",
        ),
    ] = None,
    shared_memory: Annotated[bool, _access("shared-memory", "Enable KServe's system shared memory.")] = False,
    cache_bytes: Annotated[
        int | None, _bytes("cache-bytes", "Device memory for all models; by default 3/4 of a GPU's.")
    ] = None,
    max_loaded_models: Annotated[int, _count("max-loaded-models", "Models kept on the device.")] = 128,
    max_batch_size: Annotated[int, _count("max-batch-size", "Rows run together.")] = 32,
    max_model_bytes: Annotated[str, _bytes("max-model-bytes", "A model's files.")] = "2GiB",
    max_tensor_bytes: Annotated[str, _bytes("max-tensor-bytes", "One input or output.")] = "1GiB",
    max_json_bytes: Annotated[
        str, _bytes("max-json-bytes", "An HTTP request's JSON, once inflated.")
    ] = "64MiB",
    max_model_device_bytes: Annotated[
        str, _bytes("max-model-device-bytes", "Device memory for one model.")
    ] = "8GiB",
    max_operators: Annotated[int, _count("max-operators", "In one graph.")] = 100_000,
    max_queued_bytes: Annotated[str, _bytes("max-queued-bytes", "Waiting requests and answers.")] = "2GiB",
    max_streams: Annotated[int, _count("max-streams", "Open streaming calls.")] = 1024,
    max_sequences: Annotated[int, _count("max-sequences", "Open sequences, each with its own state.")] = 256,
    max_sequence_idle_seconds: Annotated[
        float, _seconds("max-sequence-idle-seconds", "After this long with no call, a sequence expires.")
    ] = 300,
    max_store_bytes: Annotated[str, _bytes("max-store-bytes", "The store's files.")] = "64GiB",
    max_compile_seconds: Annotated[float, _seconds("max-compile-seconds", "One compilation.")] = 300,
    max_run_seconds: Annotated[
        float, _seconds("max-run-seconds", "After this, a batch counts as a hung device.")
    ] = 60,
    max_connection_seconds: Annotated[
        float, _seconds("max-connection-seconds", "Then new calls reconnect, and find new replicas.", 1)
    ] = 300,
    drain_seconds: Annotated[float, _seconds("drain-seconds", "To finish work after SIGTERM.", 0)] = 25,
    poll_seconds: Annotated[float, _seconds("poll-seconds", "Between looks at the store and --models.")] = 1,
) -> None:
    """Run the server. Each option is also a variable: --cache-dir is VGF_SERVE_CACHE_DIR."""
    import uvloop

    from vgfserve.protocol.listener import Address, Listener
    from vgfserve.protocol.logs import configure_logs
    from vgfserve.protocol.process import exit_now, tune_process
    from vgfserve.protocol.settings import Settings, Uploads
    from vgfserve.supervisor.cpus import default_front_ends, usable_cpus
    from vgfserve.supervisor.port import reserved
    from vgfserve.supervisor.server import Endpoints, Supervisor

    from .credentials import CredentialFiles

    configure_logs(log_level, log_format)
    try:
        address = Address.parse(listen)
        http, metrics = (
            None if each.lower() == "off" else Address.parse(each) for each in (http_listen, metrics_listen)
        )
    except ValueError as error:
        raise CommandError(str(error)) from None
    files = CredentialFiles(
        (tls_cert, tls_key, tls_client_ca), (run_token, run_token_file), (manage_token, manage_token_file)
    )
    credentials = files.read()
    has_tokens = bool(credentials.run_tokens or credentials.manage_tokens)
    if exposed := [each for each in (address, http) if each and not each.is_loopback]:
        if not (has_tokens or tls_client_ca or allow_unauthenticated):
            raise CommandError(
                f"{exposed[0]} is beyond loopback, and anyone who can reach it could run and delete models. "
                "Set --manage-token, --run-token or --tls-client-ca, or else pass --allow-unauthenticated"
            )
        if has_tokens and not credentials.certificates:
            log.warning("tokens cross the network in clear text; set --tls-cert and --tls-key")
    for option, folder in (("--store", store), ("--cache-dir", cache_dir)):
        if url := _URL.match(str(folder)):
            raise CommandError(f"{option} takes a folder, not a URL; {url[1]}:// is not supported")

    cpus = usable_cpus()
    settings = Settings(
        store=_folder(store, "XDG_DATA_HOME", "~/.local/share"),
        cache_dir=_folder(cache_dir, "XDG_CACHE_HOME", "~/.cache"),
        models=_models(models) if models else None,
        uploads=Uploads(uploads or ("graphs" if exposed else "all")),
        cache_bytes=cache_bytes,
        poll_seconds=poll_seconds,
        precision=precision,
        cpus=cpus,
        front_ends=front_ends or default_front_ends(cpus),
        devices=_devices(device),
        backend=backend,
        keep_gpu_awake=keep_gpu_awake,
        strict_readiness=strict_readiness,
        strict_versions=strict_versions,
        max_batch_size=max_batch_size,
        max_loaded_models=max_loaded_models,
        max_operators=max_operators,
        max_streams=max_streams,
        max_sequences=max_sequences,
        max_sequence_idle_seconds=max_sequence_idle_seconds,
        max_compile_seconds=max_compile_seconds,
        max_run_seconds=max_run_seconds,
        max_model_bytes=int(max_model_bytes),
        max_tensor_bytes=int(max_tensor_bytes),
        max_json_bytes=int(max_json_bytes),
        max_model_device_bytes=int(max_model_device_bytes),
        max_queued_bytes=int(max_queued_bytes),
        max_store_bytes=int(max_store_bytes),
    )
    if (
        isinstance(settings.models, Path)
        and settings.models.resolve() == (settings.store / "models").resolve()
    ):
        raise CommandError(f"--models: {models} belongs to the store; give --store a folder of its own")
    tune_process()

    async def run_and_exit(endpoints: Endpoints) -> None:
        exit_now(await Supervisor(settings, endpoints).run())

    with ExitStack() as ports:
        address = ports.enter_context(reserved(address))
        http = http and ports.enter_context(reserved(http))
        listener = Listener(address, http, credentials, max_connection_seconds, shared_memory)
        logs = log_level, log_format
        uvloop.run(run_and_exit(Endpoints(listener, files.read, metrics, drain_seconds, logs)))


def _folder(given: Path | None, variable: str, base: str) -> Path:
    return (given or Path(os.environ.get(variable) or base, "vgf-serve")).expanduser()


def _models(text: str) -> Path | str:
    if url := _URL.match(text):
        if url[1].lower() != "s3":
            raise CommandError(f"--models takes a folder or an s3:// URL; {url[1]}:// is not supported")
        if not find_spec("obstore"):
            raise CommandError("--models s3:// needs the s3 extra: pip install '.[s3]'")
        return text
    if not Path(text).expanduser().is_dir():
        raise CommandError(f"--models: {text} is not a folder")
    return Path(text).expanduser()


def _devices(text: str) -> tuple[str, ...]:
    devices = tuple(device.strip() for device in text.split(","))
    if not all(devices):
        raise CommandError(f"--device takes one device or a list of them, such as 0,1; got {text!r}")
    return devices
