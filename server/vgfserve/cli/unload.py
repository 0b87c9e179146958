"""`vgf-serve unload`"""

from typing import Annotated

import typer

from vgfclient import Client

from .remote import Remote, takes_remote


@takes_remote
def unload(remote: Remote, name: Annotated[str, typer.Argument(help="A model's name.")]) -> None:
    """Stop serving a model on one replica, and keep its files."""
    with remote.connect(Client) as client:
        client.unload_model(name)
    print(f"Unloaded {name}.")
