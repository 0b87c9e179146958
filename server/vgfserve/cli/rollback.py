"""`vgf-serve rollback`"""

from typing import Annotated

import typer

from vgfclient import Client

from .display import print_change
from .options import JsonOption
from .remote import Remote, takes_remote


@takes_remote
def rollback(
    remote: Remote,
    model: Annotated[str, typer.Argument(help="A NAME, or the NAME:VERSION to go back from.")],
    as_json: JsonOption = False,
) -> None:
    """Pin the newest sound version before the one that is serving."""
    with remote.connect(Client) as client:
        found = client.rollback_model(model)
    print_change(found, f"Rolled back to {found}, which is pinned until `pin --clear`.", as_json=as_json)
