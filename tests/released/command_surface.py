"""The surface of a command line, and the variables that a program reads without having an option for them."""

import re
import runpy
import sys
import typing
from unittest import mock

import typer

from tests.released.surface import Surface


def command_surface(script):
    """Runs the script up to where it would parse its arguments."""
    with mock.patch.object(typer.Typer, "__call__", autospec=True) as call:
        with mock.patch.object(sys, "argv", [str(script)]), mock.patch.object(sys, "exit"):
            runpy.run_path(str(script), run_name="__main__")
        app = call.call_args.args[0]
    surface = Surface()
    _add_command(surface, "vgf-serve", typer.main.get_command(app))
    return surface


def _add_command(surface, path, command):
    surface.offer(path)
    for flag in command.context_settings.get("help_option_names", ()):
        surface.offer(f"{path} {flag}")
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    hints = typing.get_type_hints(command.callback) if command.callback else {}
    for each in command.params:
        if each in arguments:
            names = [f"argument {arguments.index(each) + 1}"]
        else:
            names = [*each.opts, *each.secondary_opts]
        if each.required:
            surface.demand(path, f"requires {names[0]}")
        for name in names:
            surface.offer(f"{path} {name}", *_facts(each, hints.get(each.name)))
    for name, subcommand in getattr(command, "commands", {}).items():
        _add_command(surface, f"{path} {name}", subcommand)


def _facts(parameter, hint):
    yield "is a switch" if getattr(parameter, "is_flag", False) else "takes a value"
    if parameter.multiple or parameter.nargs == -1:
        yield "can be repeated"
    if not parameter.required:
        yield f"defaults to {parameter.default!r}"
    variables = parameter.envvar or ()
    for variable in [variables] if isinstance(variables, str) else variables:
        yield f"reads {variable}"
    for choice in _choices(hint):
        yield f"accepts {choice}"


def _choices(hint):
    """From the annotation, since each version of typer keeps them in another place."""
    if typing.get_origin(hint) is typing.Literal:
        return typing.get_args(hint)
    return [choice for part in typing.get_args(hint) for choice in _choices(part)]


def variable_surface(folder):
    """Nothing lists these, so they are the strings in the source that have such a name's form."""
    surface = Surface()
    for path in folder.rglob("*.py"):
        for name in re.findall(r'"((?:VGF|XDG)(?:_[A-Z]+)+)"', path.read_text()):
            surface.offer(f"the variable {name}")
    return surface
