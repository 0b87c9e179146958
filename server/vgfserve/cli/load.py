"""`vgf-serve load`"""

from typing import Annotated

import typer

from vgfclient import Client

from .display import print_change
from .options import JsonOption
from .remote import Remote, takes_remote


@takes_remote
def load(
    remote: Remote,
    name: Annotated[str, typer.Argument(help="A model's name.")],
    as_json: JsonOption = False,
) -> None:
    """Warm a model and serve it. This undoes an unload, and retries broken files."""
    with remote.connect(Client) as client:
        model = client.load_model(name)
    print_change(model, f"Loaded {model}.", as_json=as_json)
