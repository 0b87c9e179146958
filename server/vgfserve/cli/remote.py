"""The options with which a command reaches a running server."""

import functools
import inspect
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, TypeVar

import grpc
import typer

from vgfclient import AsyncClient, Client, Method, Model, Tls, VgfError, VgfWarning
from vgfclient.shared import DEFAULT_ADDRESS

from .errors import CommandError
from .options import choose_method

_Client = TypeVar("_Client", Client, AsyncClient)
_option = functools.partial(typer.Option, rich_help_panel="Server")


@dataclass(frozen=True)
class Remote:
    server: Annotated[
        str | None,
        _option(envvar="VGF_SERVER", metavar="HOST:PORT[,...]", show_default=DEFAULT_ADDRESS),
    ] = None
    token: Annotated[str | None, _option(envvar="VGF_TOKEN", help="A bearer token.")] = None
    tls: Annotated[bool, _option("--tls", help="Use TLS. The options below imply it.")] = False
    tls_ca: Annotated[Path | None, _option(envvar="VGF_TLS_CA", help="Verifies the server.")] = None
    tls_cert: Annotated[Path | None, _option(envvar="VGF_TLS_CERT", help="For mutual TLS.")] = None
    tls_key: Annotated[Path | None, _option(envvar="VGF_TLS_KEY", help="For mutual TLS.")] = None
    timeout: Annotated[float | None, _option(min=0, help="Seconds that one call may take.")] = None

    def connect(self, kind: type[_Client]) -> _Client:
        if (self.tls_cert is None) != (self.tls_key is None):
            raise CommandError("--tls-cert and --tls-key go together")
        secure = self.tls or self.tls_ca or self.tls_cert
        tls = Tls(ca=self.tls_ca, certificate=self.tls_cert, key=self.tls_key) if secure else None
        address = self.server or DEFAULT_ADDRESS
        addresses = address.replace(",", " ").split() if "," in address else address.strip()
        return kind(addresses, token=self.token, tls=tls, timeout=self.timeout)


def takes_remote(command: Callable[..., None]) -> Callable[..., None]:
    """Show typer the fields of `Remote` in place of the command's first parameter."""
    fields = inspect.signature(Remote).parameters
    own = list(inspect.signature(command).parameters.values())[1:]

    @functools.wraps(command)
    def wrapper(**arguments: Any) -> None:
        remote = Remote(**{name: arguments.pop(name) for name in fields})
        try:
            # The commands print a model's warnings themselves.
            with warnings.catch_warnings(action="ignore", category=VgfWarning):
                command(remote, **arguments)
        except VgfError as error:
            if error.code is not grpc.StatusCode.UNAVAILABLE:
                raise
            raise CommandError(
                f"no server is available at {remote.server or DEFAULT_ADDRESS}: {error}"
            ) from None

    parameters = [*own, *fields.values()]
    vars(wrapper)["__signature__"] = inspect.Signature(parameters)
    wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return wrapper


def is_file(model: str) -> bool:
    """Whether a MODEL argument is a path, and not a reference to a registered model."""
    return "/" in model or model.lower().endswith((".vgf", ".pte"))


def find_model(client: Client, model: str, modules: dict[str, Path]) -> Model:
    """A file is uploaded with no name, which sends nothing where the server has it."""
    if is_file(model):
        return client.upload(model, modules=modules)
    if modules:
        raise CommandError("--module needs a file; a registered model has its modules already")
    return client.get_model(model)


def find_method(model: Model, name: str | None) -> Method:
    """With no name, what `run` takes and gives, as a method with an empty name."""
    if name is not None and not model.methods:
        reason = "; ".join(model.warnings) or "it may be too old for --method"
        raise CommandError(f"the server lists no methods for this model: {reason}")
    can_run = bool(model.executables) or "forward" in model.methods or not model.methods
    default = Method("", model.inputs, model.outputs, model.executables, model.batchable)
    return choose_method(name, model.methods, default if can_run else None)
