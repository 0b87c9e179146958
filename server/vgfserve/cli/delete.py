"""`vgf-serve delete`"""

import sys
from typing import Annotated

import typer

from vgfclient import Client

from .errors import CommandError
from .remote import Remote, takes_remote


def _is_at_terminal() -> bool:
    """Someone can both see a question and answer it."""
    return all(stream and stream.isatty() for stream in (sys.stdin, sys.stderr))


def _confirm(client: Client, name: str) -> None:
    versions = {model.version for model in client.list_models() if model.name == name}
    versions |= {model.version for model in client.list_broken_models() if model.name == name}
    if not versions:
        return  # the server says what is wrong with the name
    what = f"all {len(versions)} versions" if len(versions) > 1 else "the only version"
    if not typer.confirm(f"Delete {what} of {name}?", err=True):
        raise CommandError("nothing was deleted")


@takes_remote
def delete(
    remote: Remote,
    model: Annotated[str, typer.Argument(help="NAME:VERSION, a digest, or a NAME for all its versions.")],
    yes: Annotated[
        bool, typer.Option("--yes", "-y", help="Do not ask before deleting all versions.")
    ] = False,
) -> None:
    """Delete a model from a server's store."""
    with remote.connect(Client) as client:
        if ":" not in model and not yes and _is_at_terminal():
            _confirm(client, model)
        client.delete_model(model)
    print(f"Deleted {model}.")
