"""`vgf-serve upload`"""

from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.progress import BarColumn, DownloadColumn, Progress, SpinnerColumn, TransferSpeedColumn

from vgfclient import Client

from .display import model_as_json, print_json, print_model, print_warnings
from .options import JsonOption, ModulesOption, parse_modules
from .remote import Remote, takes_remote


def _default_name(file: Path) -> str:
    """As in a model folder. Only the path as it was typed counts, so a bare model.vgf is "model" anywhere."""
    folders = list(file.parent.relative_to(file.anchor).parts)
    if folders and folders[-1].isdecimal():
        folders.pop()
    return folders[-1] if file.stem.lower() == "model" and folders and folders[-1] != ".." else file.stem


@takes_remote
def upload(
    remote: Remote,
    file: Annotated[Path, typer.Argument(help="A .vgf or .pte file.")],
    name: Annotated[
        str | None,
        typer.Option(
            help="The name to serve it under; '' for none.",
            show_default="the file's name, or for model.vgf its folder's",
        ),
    ] = None,
    modules: ModulesOption = None,
    as_json: JsonOption = False,
) -> None:
    """Store a model on a server, as the next version of its name."""
    terminal = Console(stderr=True)
    columns = (SpinnerColumn(), "{task.description}", BarColumn(), DownloadColumn(), TransferSpeedColumn())
    bar = Progress(*columns, console=terminal, transient=True, disable=not terminal.is_terminal)
    task = bar.add_task("Loading", total=None)

    def advance(sent: int, total: int) -> None:
        bar.update(task, completed=sent, total=total, description="Sending" if sent < total else "Compiling")

    with remote.connect(Client) as client, bar:
        name = _default_name(file) if name is None else name
        model = client.upload(file, name, modules=parse_modules(modules), progress=advance)
    print_warnings(model.warnings)
    sent_bytes = int(bar.tasks[0].completed)
    if as_json:
        print_json(model_as_json(model) | {"sent_bytes": sent_bytes})
        return
    print_model(model)
    if not sent_bytes:
        print("The server had these bytes already, so none were sent.")
