"""`vgf-serve bench`"""

from collections.abc import Sequence
from dataclasses import fields, replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import grpc
import numpy as np
import typer

from vgfclient import Client, Method, Model, ServerInfo, VgfError

from .arrays import Array, in_order
from .bench_inputs import accepted, read_inputs
from .bench_report import print_server_report, print_sweep
from .bench_server import Load
from .display import print_json, print_warnings
from .errors import CommandError, user_message
from .latency import kernel_as_json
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

# At a fixed rate, these bound what a client holds for a server that has fallen behind.
_MAX_OUTSTANDING, _MAX_OUTSTANDING_BYTES = 1024, 1 << 28
_MAX_SCHEDULED = 50_000_000  # each has a latency in memory


def _parse_concurrency(value: str | int) -> int | Sequence[int]:
    """A number, or the steps of a sweep. A range is perf_analyzer's: its end is included."""
    text = str(value)
    try:
        numbers = [int(part) for part in (text.split(":") if ":" in text else text.rstrip(", ").split(","))]
    except ValueError:
        numbers = [0]
    if min(numbers) >= 1:
        if ":" not in text:
            return numbers if "," in text else numbers[0]
        if len(numbers) <= 3 and numbers[0] <= numbers[1]:
            return range(numbers[0], numbers[1] + 1, *numbers[2:])
    raise typer.BadParameter(f"expected numbers from 1, as in 8, 1,2,4,8 or FIRST:LAST[:STEP], got {text!r}")


@takes_remote
def bench(
    remote: Remote,
    invocation: typer.Context,
    model: Annotated[str, typer.Argument(help="A .vgf or .pte file, or a model on a server.")],
    inputs: InputsArgument = None,
    method: MethodOption = None,
    shapes: Annotated[
        list[str] | None,
        typer.Option("--shape", metavar="NAME=1,3,224,224", help="Make up a dynamic input at this shape."),
    ] = None,
    batch: Annotated[int, typer.Option(min=1, help="Rows in each run or request.")] = 1,
    duration: Annotated[float, typer.Option(min=0.01, help="Seconds to measure for.")] = 3,
    modules: ModulesOption = None,
    push_constants: PushConstantsOption = None,
    as_json: JsonOption = False,
    profile: Annotated[bool, typer.Option("--profile", help="Time each kernel too.")] = False,
    device: DeviceOption = "auto",
    backend: BackendOption = "auto",
    precision: PrecisionOption = None,
    concurrency: Annotated[
        Any,  # typer takes no union
        typer.Option(
            parser=_parse_concurrency,
            metavar="N",
            help="For a server: streams open at once. 1,2,4,8 or FIRST:LAST[:STEP] measures each in turn.",
        ),
    ] = 1,
    in_flight: Annotated[int, typer.Option(min=1, help="For a server: requests outstanding a stream.")] = 1,
    processes: Annotated[int, typer.Option(min=1, help="For a server: processes to share the streams.")] = 1,
    rate: Annotated[
        float | None, typer.Option(help="For a server: send this many requests a second, answered or not.")
    ] = None,
) -> None:
    """Time a file on this machine's device, or put a running server under load.

    A file is timed here, from submit to fence, unless --server is given. Inputs default to random ones.
    A method with state is timed as calls of a sequence.
    """
    bound, payloads = parse_modules(modules), parse_push_constants(push_constants)
    is_sweep = not isinstance(concurrency, int)
    if is_file(model) and remote.server is None:
        if is_sweep or max(concurrency, in_flight, processes) > 1 or rate is not None:
            raise CommandError(
                "--rate, --concurrency, --in-flight and --processes load a server: add --server"
            )
        print_warnings(
            f"--{field.name.replace('_', '-')} has no effect without --server: the file is timed here"
            for field in fields(remote)
            if field.name != "server" and _was_typed(invocation, field.name)
        )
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
                shape_options=shapes or (),
                batch=batch,
                duration=duration,
                profile=profile,
                precision=precision or "default",
            )
        return print_json(report) if as_json else print_engine_report(report)
    if (device, backend) != ("auto", "auto"):
        raise CommandError("--device and --backend are for a file on this machine, not for a server")
    if profile and is_sweep:
        raise CommandError("--profile times one --batch, whatever the load: give a single --concurrency")
    if rate is not None:
        _check_rate(rate, duration)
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
        given = read_inputs(inputs, chosen.arguments, shapes or ())
        refusal_of = partial(_refusal, client, found, chosen, payloads, batch)
        arrays = accepted(given, refusal_of, are_made_up=not inputs)
        kernels = {"kernels": _profile(client, found, chosen, batch, arrays)} if profile else {}
    load = Load(
        remote,
        str(found),
        _repeated(arrays, batch),
        payloads,
        batch,
        1 if is_sweep else concurrency,
        in_flight,
        duration,
        duration / 5,
        chosen if chosen.name else None,
        has_state=bool(found.state),
        rate=rate,
    )
    if rate and not (chosen.name or _was_typed(invocation, "in_flight")):
        load = replace(load, in_flight=_open_window(load, max(concurrency) if is_sweep else concurrency))
    about = {"device": server.device.name, "precision": server.precision or None}
    if is_sweep:
        return _sweep(load, concurrency, processes, about, as_json=as_json)
    report = about | load.measure(processes) | kernels
    return print_json(report) if as_json else print_server_report(report)


def _sweep(load: Load, steps: Sequence[int], processes: int, about: dict[str, Any], *, as_json: bool) -> None:
    """A step that fails, or is interrupted, does not lose those before it."""
    reports = []
    try:
        for streams in steps:
            reports.append(about | replace(load, streams=streams).measure(processes))
    finally:
        if reports:
            (print_json if as_json else print_sweep)(reports)


def _profile(
    client: Client, model: Model, method: Method, rows: int, arrays: dict[str, Array]
) -> list[dict[str, Any]]:
    shapes = {spec.name: arrays[spec.name].shape for spec in method.arguments if -1 in spec.shape}
    try:
        profile = client.profile(model, method=method.name, batch_size=rows, shapes=shapes)
    except VgfError as error:
        if error.code is not grpc.StatusCode.UNIMPLEMENTED:
            raise
        raise CommandError("the server is too old for --profile") from None
    return [kernel_as_json(k.name, k.path, k.detail, k.grid, k.gpu_seconds) for k in profile.kernels]


def _was_typed(invocation: typer.Context, parameter: str) -> bool:
    source = invocation.get_parameter_source(parameter)
    return source is not None and source.name == "COMMANDLINE"


def _check_rate(rate: float, duration: float) -> None:
    if not rate * duration >= 1:  # nor is NaN
        raise CommandError(f"--rate {rate:g} makes less than one request in the --duration of {duration:g} s")
    if rate * duration > _MAX_SCHEDULED:
        raise CommandError(f"--rate times --duration must be at most {_MAX_SCHEDULED:,} requests")


def _open_window(load: Load, streams: int) -> int:
    """How many requests a stream may have outstanding at a fixed rate, if the user sets no limit."""
    request_bytes = sum(array.nbytes for array in load.inputs.values()) or 1
    return max(min(_MAX_OUTSTANDING, _MAX_OUTSTANDING_BYTES // (request_bytes * streams)), 1)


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
