"""`vgf-serve run`"""

from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from vgfclient import Client, Method, Model, Outputs
from vgfserve.signatures import check_names

from .arrays import Array, describe, in_order, load_arrays, save_arrays
from .display import milliseconds, print_json, print_table, print_warnings
from .errors import CommandError
from .options import (
    InputsArgument,
    JsonOption,
    MethodOption,
    ModulesOption,
    PushConstantsOption,
    parse_modules,
    parse_push_constants,
)
from .remote import Remote, find_method, find_model, takes_remote


def _as_json(array: Array, with_values: bool) -> dict[str, Any]:
    description = {"dtype": str(array.dtype), "shape": array.shape}
    if not with_values:
        return description
    if array.dtype.kind in "biu":
        return description | {"values": array.tolist()}
    numbers = array.astype(np.float64)
    values = numbers.astype(object)
    special = ~np.isfinite(numbers)  # JSON has no number for these
    values[special] = [str(number) for number in numbers[special]]
    return description | {"values": values.tolist()}


def _summary(array: Array) -> str:
    flat = array.ravel()
    if flat.size <= 10:
        return " ".join(map(str, flat))
    largest = int(flat.argmax())
    return f"{' '.join(map(str, flat[:4]))} … largest {flat[largest]!s} at {largest}"


def _call(
    client: Client,
    model: Model,
    method: Method,
    arrays: dict[str, Array],
    payloads: dict[str, bytes],
    wanted: list[str],
) -> Outputs:
    check_names(wanted, method.results, "output", CommandError, complete=False)
    arguments = in_order(arrays, method.arguments)
    results = client.call(model, *arguments, method=method.name, push_constants=payloads)
    by_name = {spec.name: result for spec, result in zip(method.results, results, strict=True)}
    outputs = Outputs({name: by_name[name] for name in wanted})
    outputs.timings = results.timings
    return outputs


@takes_remote
def run(
    remote: Remote,
    model: Annotated[str, typer.Argument(help="NAME, NAME:VERSION, a digest, or a .vgf or .pte file.")],
    inputs: InputsArgument = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Save the outputs to this .npz or .npy file.")
    ] = None,
    only: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Ask for this output only.")] = None,
    method: MethodOption = None,
    modules: ModulesOption = None,
    push_constants: PushConstantsOption = None,
    as_json: JsonOption = False,
) -> None:
    """Run one request on a server, and show or save its outputs."""
    if output and output.suffix.lower() not in (".npy", ".npz"):
        raise CommandError(f"--output must end in .npy or .npz, unlike {output}")
    with remote.connect(Client) as client:
        found = find_model(client, model, parse_modules(modules))
        chosen = find_method(found, method)
        names = list(dict.fromkeys(only or [spec.name for spec in chosen.results]))
        if output and output.suffix.lower() == ".npy" and len(names) != 1:
            raise CommandError(f"a .npy file holds one of {names}: save to an .npz file, or pick with --only")
        arrays, payloads = load_arrays(inputs, chosen.arguments), parse_push_constants(push_constants)
        if method is None:
            print_warnings(found.warnings)
            results = client.run(found, arrays, push_constants=payloads, outputs=only)
        else:
            results = _call(client, found, chosen, arrays, payloads, names)
    if output:
        save_arrays(output, results)
    if as_json:
        described = {name: _as_json(array, with_values=not output) for name, array in results.items()}
        print_json({"model": str(found), "outputs": described, "timings": results.timings._asdict()})
        return
    rows = [(name, describe(array), _summary(array)) for name, array in results.items()]
    print_table(("Output", "Type", "Values"), rows)
    saved = f" Saved to {output}." if output else ""
    print(f"\nThe server took {milliseconds(results.timings.total_seconds)}.{saved}")
