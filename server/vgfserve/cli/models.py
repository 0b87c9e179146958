"""`vgf-serve models`"""

from collections.abc import Iterable
from typing import Annotated

import typer
from rich.filesize import decimal

from vgfclient import Client, Model, TensorSpec

from .arrays import describe
from .display import describe_standing, model_as_json, print_json, print_model, print_table, print_warnings
from .options import JsonOption
from .remote import Remote, takes_remote


def _lines(specs: Iterable[TensorSpec]) -> str:
    return "\n".join(map(describe, specs))


def _row(model: Model) -> tuple[str, ...]:
    label = str(model) if model.name else f"{model.digest[:15]}…"
    stored = f"{model.created.astimezone():%Y-%m-%d %H:%M}"
    inputs = _lines(model.inputs) if model.executables else "\n".join(f"{name}(…)" for name in model.methods)
    return label, describe_standing(model), inputs, _lines(model.outputs), decimal(model.size_bytes), stored


@takes_remote
def models(
    remote: Remote,
    model: Annotated[
        str | None, typer.Argument(help="Describe only this NAME, NAME:VERSION or digest.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """List a server's models, or describe one."""
    with remote.connect(Client) as client:
        if model is not None:
            found = client.get_model(model)
            return print_json(model_as_json(found)) if as_json else print_model(found)
        listed, broken = client.list_models(), client.list_broken_models()
    if as_json:
        print_json([model_as_json(each) for each in listed])
    elif listed:
        print_table(("Model", "Status", "Inputs", "Outputs", ">Size", "Stored"), map(_row, listed))
    else:
        print("The server has no models. Add one with `vgf-serve upload FILE`.")
    for each in broken:
        label = f"{each.name}:{each.version}" if each.version else each.name
        print_warnings([f"cannot load {label}: {each.reason}"])
    return None
