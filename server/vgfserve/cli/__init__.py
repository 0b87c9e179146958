"""Internal: the `vgf-serve` command. Each subcommand is the function of the same name in its own module."""

import importlib
import os
import signal
import sys
from typing import Annotated

import typer

from vgfserve import __version__
from vgfserve.signals import die_on

from .errors import user_message

_COMMANDS = (
    *("demo", "serve", "upload", "models", "delete", "load", "unload", "pin", "rollback"),
    *("run", "bench", "verify", "inspect", "doctor"),
)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"vgf-serve {__version__}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", help="Show the version.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    """Serve VGF workloads over gRPC on any Vulkan GPU. Try `vgf-serve demo` first."""


def main() -> None:
    die_on(signal.SIGTERM)
    os.environ.setdefault("GRPC_VERBOSITY", "ERROR")  # gRPC would note each failed handshake on stderr
    # NumPy would start a spinning thread for each core in each of a server's processes. None needs BLAS.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    app = typer.Typer(
        callback=_root,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    # Importing only the command that runs keeps start-up quick.
    for name in [name for name in _COMMANDS if [name] == sys.argv[1:2]] or _COMMANDS:
        app.command(name)(getattr(importlib.import_module(f"{__name__}.{name}"), name))
    try:
        app(prog_name="vgf-serve")
    except Exception as error:
        if (message := user_message(error)) is None:
            raise
        sys.exit(f"error: {message}")
