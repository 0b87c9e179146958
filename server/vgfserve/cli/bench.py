"""`vgf-serve bench`"""

from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from vgfclient import Client

from .arrays import load_arrays, random_arrays
from .bench_server import Load, print_server_report
from .display import print_json
from .errors import CommandError
from .options import (
    BackendOption,
    DeviceOption,
    InputsArgument,
    JsonOption,
    ModulesOption,
    PushConstantsOption,
    parse_modules,
    parse_push_constants,
)
from .remote import Remote, find_model, is_file, takes_remote


@takes_remote
def bench(
    remote: Remote,
    model: Annotated[str, typer.Argument(help="A .vgf or .pte file, or a model on a server.")],
    inputs: InputsArgument = None,
    batch: Annotated[int, typer.Option(min=1, help="Rows in each run or request.")] = 1,
    duration: Annotated[float, typer.Option(min=0.01, help="Seconds to measure for.")] = 3,
    modules: ModulesOption = None,
    push_constants: PushConstantsOption = None,
    as_json: JsonOption = False,
    profile: Annotated[bool, typer.Option("--profile", help="For a file: time each kernel too.")] = False,
    device: DeviceOption = "auto",
    backend: BackendOption = "auto",
    concurrency: Annotated[int, typer.Option(min=1, help="For a server: streams open at once.")] = 1,
    in_flight: Annotated[int, typer.Option(min=1, help="For a server: requests outstanding a stream.")] = 1,
    processes: Annotated[int, typer.Option(min=1, help="For a server: processes to share the streams.")] = 1,
) -> None:
    """Time a file on this machine's device, or put a running server under load.

    A file is timed here, from submit to fence, unless --server is given. Inputs default to random ones.
    """
    bound, payloads = parse_modules(modules), parse_push_constants(push_constants)
    if is_file(model) and remote.server is None:
        if max(concurrency, in_flight, processes) > 1:
            raise CommandError("--concurrency, --in-flight and --processes load a server: add --server")
        from vgfserve.runtime import Context

        from .bench_engine import measure_engine, print_engine_report

        with Context.create(device, backend) as context:
            report = measure_engine(
                context, Path(model), inputs, bound, payloads, batch=batch, duration=duration, profile=profile
            )
        return print_json(report) if as_json else print_engine_report(report)
    if profile or (device, backend) != ("auto", "auto"):
        raise CommandError(
            "--profile, --device and --backend are for a file on this machine, not for a server"
        )
    with remote.connect(Client) as client:
        found = find_model(client, model, bound)
        arrays = load_arrays(inputs, found.inputs) if inputs else random_arrays(found.inputs)
        if any(spec.name in arrays and arrays[spec.name].ndim > len(spec.shape) for spec in found.inputs):
            raise CommandError("give inputs with no batch axis; --batch repeats them")
        if batch > 1:
            arrays = {name: np.stack([array] * batch) for name, array in arrays.items()}
        client.run(found, arrays, push_constants=payloads)  # reports a bad request once, and loads the model
        device_name = client.server_info().device.name
    load = Load(remote, str(found), arrays, payloads, batch, concurrency, in_flight, duration, duration / 5)
    report = {"device": device_name} | load.measure(processes)
    return print_json(report) if as_json else print_server_report(report)
