"""`vgf-serve delete`"""

from typing import Annotated

import typer

from vgfclient import Client

from .remote import Remote, takes_remote


@takes_remote
def delete(
    remote: Remote,
    model: Annotated[str, typer.Argument(help="NAME:VERSION, a digest, or a NAME for all its versions.")],
) -> None:
    """Delete a model from a server's store."""
    with remote.connect(Client) as client:
        client.delete_model(model)
    print(f"Deleted {model}.")
