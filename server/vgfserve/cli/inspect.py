"""`vgf-serve inspect`: what a model file holds, and how it would run."""

from pathlib import Path
from typing import Annotated

import typer

from vgfserve.pte import is_pte
from vgfserve.vgf import VgfFile, VgfFormatError, read_vgf

from .display import UNWRAPPED, console, print_json
from .errors import CommandError
from .inspect_file import Json, file_as_json, print_file
from .options import DeviceOption, JsonOption, MethodOption, ModulesOption, PrecisionOption, parse_modules


def inspect(
    file: Annotated[Path, typer.Argument(help="A .vgf or .pte file.")],
    as_json: JsonOption = False,
    plan: Annotated[
        bool, typer.Option("--plan", help="Compile it, and show the fused kernels and the memory plan.")
    ] = False,
    device: DeviceOption = "auto",
    method: MethodOption = None,
    batch: Annotated[int, typer.Option(min=1, help="Requests that the plan runs at once.")] = 1,
    shapes: Annotated[
        list[str] | None,
        typer.Option("--shape", metavar="NAME=1x8x8", help="The shape to plan a dynamic input for."),
    ] = None,
    modules: ModulesOption = None,
    precision: PrecisionOption = None,
) -> None:
    """Show what a model takes, gives and holds, and what cannot run. Only --plan needs a Vulkan device."""
    if precision and not plan:
        raise CommandError("--precision changes only the plan: add --plan")
    data = memoryview(file.expanduser().read_bytes())
    tables = _read_tables(data)
    report = file_as_json(tables) if tables else {}
    if is_pte(data) or plan or method is not None:  # the runtime takes long to import
        from vgfserve.runtime import Workload

        from .inspect_plan import make_plan, parse_shapes
        from .inspect_program import is_refused, program_as_json
        from .local_model import find_method

        workload = Workload.from_vgf(data)
        if method is not None:
            find_method(workload, method)
        if is_pte(data):
            report |= program_as_json(workload, method)
        if plan and not is_refused(workload, method, report):
            given = parse_shapes(shapes), parse_modules(modules)
            report["plan"] = make_plan(workload, method, device, batch, *given, precision or "default")
    console.width = UNWRAPPED
    if as_json:
        print_json(report)
    else:
        _print_report(report, tables)
    if plan and "plan" not in report:
        raise CommandError("there is no plan, because of what is listed as unsupported")


def _read_tables(data: memoryview) -> VgfFile | None:
    """None for an ExecuTorch program that is more than one VGF."""
    try:
        return read_vgf(data)
    except VgfFormatError:
        if is_pte(data):
            return None
        raise


def _print_report(report: Json, tables: VgfFile | None) -> None:
    if "methods" in report:
        from .inspect_program import print_program

        print_program(report)
        if tables or "plan" in report:
            console.print()
    if "plan" in report:
        from .inspect_plan import print_plan

        print_plan(report["plan"])
    elif tables:
        print_file(tables)
