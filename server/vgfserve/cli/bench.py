"""`vgf-serve bench`"""

from functools import partial
from pathlib import Path
from typing import Annotated

import grpc
import numpy as np
import typer

from vgfclient import Client, Method, Model, ServerInfo, VgfError

from .arrays import Array, in_order
from .bench_inputs import accepted, read_inputs
from .bench_server import Load, print_server_report
from .display import print_json
from .errors import CommandError, user_message
from .options import (
    BackendOption,
    DeviceOption,
    InputsArgument,
    JsonOption,
    MethodOption,
    ModulesOption,
    PrecisionOption,
    PushConstantsOption,
    parse_modules,
    parse_push_constants,
)
from .remote import Remote, find_method, find_model, is_file, takes_remote


@takes_remote
def bench(
    remote: Remote,
    model: Annotated[str, typer.Argument(help="A .vgf or .pte file, or a model on a server.")],
    inputs: InputsArgument = None,
    method: MethodOption = None,
    batch: Annotated[int, typer.Option(min=1, help="Rows in each run or request.")] = 1,
    duration: Annotated[float, typer.Option(min=0.01, help="Seconds to measure for.")] = 3,
    modules: ModulesOption = None,
    push_constants: PushConstantsOption = None,
    as_json: JsonOption = False,
    profile: Annotated[bool, typer.Option("--profile", help="For a file: time each kernel too.")] = False,
    device: DeviceOption = "auto",
    backend: BackendOption = "auto",
    precision: PrecisionOption = None,
    concurrency: Annotated[int, typer.Option(min=1, help="For a server: streams open at once.")] = 1,
    in_flight: Annotated[int, typer.Option(min=1, help="For a server: requests outstanding a stream.")] = 1,
    processes: Annotated[int, typer.Option(min=1, help="For a server: processes to share the streams.")] = 1,
) -> None:
    """Time a file on this machine's device, or put a running server under load.

    A file is timed here, from submit to fence, unless --server is given. Inputs default to random ones.
    A method with state is timed as calls of a sequence.
    """
    bound, payloads = parse_modules(modules), parse_push_constants(push_constants)
    if is_file(model) and remote.server is None:
        if max(concurrency, in_flight, processes) > 1:
            raise CommandError("--concurrency, --in-flight and --processes load a server: add --server")
        from vgfserve.runtime import Context

        from .bench_engine import measure_engine, print_engine_report

        with Context.create(device, backend) as context:
            report = measure_engine(
                context,
                Path(model),
                inputs,
                bound,
                payloads,
                method=method,
                batch=batch,
                duration=duration,
                profile=profile,
                precision=precision or "default",
            )
        return print_json(report) if as_json else print_engine_report(report)
    if profile or (device, backend) != ("auto", "auto"):
        raise CommandError(
            "--profile, --device and --backend are for a file on this machine, not for a server"
        )
    with remote.connect(Client) as client:
        server = client.server_info()
        _check_precision(precision, server)
        found = find_model(client, model, bound)
        chosen = find_method(found, method)
        if found.state:
            chosen = find_method(found, "forward" if method is None else method)
            if batch > 1:
                raise CommandError("a sequence takes no batch axis; --concurrency runs several at once")
        if chosen.name and in_flight > 1:
            raise CommandError("calls go one at a time on each stream; use --concurrency, not --in-flight")
        refusal_of = partial(_refusal, client, found, chosen, payloads, batch)
        arrays = accepted(read_inputs(inputs, chosen.arguments), refusal_of, are_made_up=not inputs)
    load = Load(
        remote,
        str(found),
        _repeated(arrays, batch),
        payloads,
        batch,
        concurrency,
        in_flight,
        duration,
        duration / 5,
        chosen if chosen.name else None,
        has_state=bool(found.state),
    )
    report = {"device": server.device.name, "precision": server.precision or None} | load.measure(processes)
    return print_json(report) if as_json else print_server_report(report)


def _check_precision(wanted: str | None, server: ServerInfo) -> None:
    if wanted and wanted != server.precision:
        actual = f"runs at {server.precision} precision" if server.precision else "names no precision level"
        raise CommandError(
            f"the server {actual}, which a client cannot change; "
            f"start it with `vgf-serve serve --backend compute --precision {wanted}`"
        )


def _repeated(arrays: dict[str, Array], rows: int) -> dict[str, Array]:
    return {name: np.stack([array] * rows) for name, array in arrays.items()} if rows > 1 else arrays


def _refusal(
    client: Client,
    model: Model,
    method: Method,
    payloads: dict[str, bytes],
    rows: int,
    arrays: dict[str, Array],
) -> str | None:
    """This reports a bad request once, and loads the model."""
    arrays = _repeated(arrays, rows)
    try:
        if method.name:
            arguments = in_order(arrays, method.arguments)
            client.call(model, *arguments, method=method.name, push_constants=payloads)
        else:
            client.run(model, arrays, push_constants=payloads)
    except VgfError as error:
        if error.code is not grpc.StatusCode.INVALID_ARGUMENT:
            raise
        return user_message(error)
    return None
