"""`vgf-serve pin`"""

from typing import Annotated

import typer

from vgfclient import Client

from .display import print_change
from .options import JsonOption
from .remote import Remote, takes_remote


@takes_remote
def pin(
    remote: Remote,
    model: Annotated[str, typer.Argument(help="NAME:VERSION, or with --clear a NAME.")],
    clear: Annotated[bool, typer.Option("--clear", help="Serve the newest version again.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Make a name mean one version, whatever is uploaded later."""
    with remote.connect(Client) as client:
        found = client.unpin_model(model) if clear else client.pin_model(model)
    text = f"{found.name} is not pinned, and means {found}." if clear else f"Pinned {found}."
    print_change(found, text, as_json=as_json)
