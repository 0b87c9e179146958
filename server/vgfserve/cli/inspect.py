"""`vgf-serve inspect`: what a model file holds, and how it would run."""

from pathlib import Path
from typing import Annotated

import typer

from vgfserve.vgf import read_vgf

from .display import console, print_json
from .inspect_file import file_as_json, print_file
from .options import DeviceOption, JsonOption, ModulesOption, parse_modules

_UNWRAPPED = 1000  # a row stays on one line, so that it can be searched for


def inspect(
    file: Annotated[Path, typer.Argument(help="A .vgf or .pte file.")],
    as_json: JsonOption = False,
    plan: Annotated[
        bool, typer.Option("--plan", help="Compile it, and show the fused kernels and the memory plan.")
    ] = False,
    device: DeviceOption = "auto",
    batch: Annotated[int, typer.Option(min=1, help="Requests that the plan runs at once.")] = 1,
    shapes: Annotated[
        list[str] | None,
        typer.Option("--shape", metavar="NAME=1x8x8", help="The shape to plan a dynamic input for."),
    ] = None,
    modules: ModulesOption = None,
) -> None:
    """Show a model's inputs, outputs, segments and resources. Only --plan needs a Vulkan device."""
    file = file.expanduser()
    tables = read_vgf(file)
    report = file_as_json(tables)
    if plan:
        from .inspect_plan import make_plan, parse_shapes, print_plan

        report["plan"] = make_plan(file, device, batch, parse_shapes(shapes), parse_modules(modules))
    console.width = _UNWRAPPED
    if as_json:
        print_json(report)
    elif plan:
        print_plan(report["plan"])
    else:
        print_file(tables)
