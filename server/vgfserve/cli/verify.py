"""`vgf-serve verify`"""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from vgfserve.runtime import (
    CompiledExecution,
    Context,
    ModuleImplementation,
    Session,
    SessionOptions,
    Workload,
    hosting,
)

from .arrays import Array, describe, in_order, load_arrays
from .display import print_json, print_table, print_warnings
from .errors import CommandError
from .local_model import find_method
from .options import (
    BackendOption,
    DeviceOption,
    InputsArgument,
    JsonOption,
    MethodOption,
    ModulesOption,
    PrecisionOption,
    PushConstantsOption,
    by_executable,
    parse_modules,
    parse_push_constants,
)

_DEFAULT_HELP = "Default: 0 for integers; for floats, two steps of the type's precision, and at least 1e-4."


@dataclass(frozen=True)
class Difference:
    output: str
    type: str
    elements: int
    mismatches: int
    largest_error: float | None  # None where a NaN or an infinity stands against another value
    worst_index: list[int]
    rtol: float
    atol: float


def verify(
    file: Annotated[Path, typer.Argument(help="A .vgf or .pte file.")],
    expected: Annotated[
        list[str],
        typer.Option(
            "--expected", "-e", metavar="[NAME=]FILE", help="An expected output, or an .npz of them."
        ),
    ],
    inputs: InputsArgument = None,
    rtol: Annotated[float | None, typer.Option(min=0, help=f"Relative tolerance. {_DEFAULT_HELP}")] = None,
    atol: Annotated[float | None, typer.Option(min=0, help=f"Absolute tolerance. {_DEFAULT_HELP}")] = None,
    method: MethodOption = None,
    modules: ModulesOption = None,
    push_constants: PushConstantsOption = None,
    device: DeviceOption = "auto",
    backend: BackendOption = "auto",
    as_json: JsonOption = False,
    precision: PrecisionOption = None,
) -> None:
    """Run a model on this machine, and report how far its outputs are from the expected ones."""
    workload = Workload.from_vgf(file)
    chosen = find_method(workload, method)
    arrays, wanted = load_arrays(inputs, chosen.arguments), load_arrays(expected, chosen.results)
    if not wanted:
        raise CommandError("the expected files hold no arrays")
    bound = {name: ModuleImplementation.from_file(path) for name, path in parse_modules(modules).items()}
    payloads = by_executable(hosting.outline(workload, method), parse_push_constants(push_constants))
    with Context.create(device, backend) as context:
        options = SessionOptions(precision=precision or "default")
        compiled = CompiledExecution(context, workload, bound, options=options)
        session = Session(context, compiled)
        if method is None:
            print_warnings(hosting.warnings(workload, context.backend))
            outputs = session.run(arrays, payloads)
        else:
            arguments = in_order(arrays, chosen.arguments)
            results = session.call(*arguments, method=method, push_constants=payloads)
            outputs = {spec.name: result for spec, result in zip(chosen.results, results, strict=True)}
    differences = [compare(name, outputs[name], array, rtol, atol) for name, array in wanted.items()]
    unchecked = [name for name in outputs if name not in wanted]
    failed = [difference.output for difference in differences if difference.mismatches]
    if as_json:
        report = {"passed": not failed, "outputs": list(map(asdict, differences)), "unchecked": unchecked}
        print_json({"device": context.info.name, "precision": compiled.precision, **report})
    else:
        rows: list[Sequence[object]] = [
            *map(_row, differences),
            *([name, describe(outputs[name]), "not checked"] for name in unchecked),
        ]
        print_table(["Output", "Type", "Result", ">Largest error", "At", ">rtol", ">atol"], rows)
    if failed:
        raise CommandError(f"outside the tolerance: {', '.join(failed)}")


def compare(name: str, got: Array, expected: Array, rtol: float | None, atol: float | None) -> Difference:
    """An element passes if |got - expected| <= atol + rtol * |expected|. NaN equals NaN."""
    if (got.dtype, got.shape) != (expected.dtype, expected.shape):
        raise CommandError(
            f"output {name!r} is {describe(got)}, but the expected array is {describe(expected)}"
        )
    exact = got.dtype.kind in "biu"
    default = 0.0 if exact else max(2 * _precision(got.dtype), 1e-4)
    rtol, atol = default if rtol is None else rtol, default if atol is None else atol
    if not got.size:
        return Difference(name, describe(got), 0, 0, 0.0, [], rtol, atol)
    ours, theirs = got.reshape(-1), expected.reshape(-1)
    with np.errstate(invalid="ignore", over="ignore"):
        wide, reference = ours.astype(np.float64), theirs.astype(np.float64)
        if exact:  # subtract first, since a double cannot tell large integers apart
            errors = (
                np.maximum(ours, theirs).astype(np.uint64) - np.minimum(ours, theirs).astype(np.uint64)
            ).astype(float)
        else:
            same = (wide == reference) | (np.isnan(wide) & np.isnan(reference))
            errors = np.where(same, 0, np.nan_to_num(np.abs(wide - reference), nan=np.inf, posinf=np.inf))
    allowed = atol + rtol * np.abs(np.where(np.isfinite(reference), reference, 0))
    worst = int(errors.argmax())
    return Difference(
        output=name,
        type=describe(got),
        elements=got.size,
        mismatches=int((~(errors <= allowed)).sum()),
        largest_error=float(errors[worst]) if np.isfinite(errors[worst]) else None,
        worst_index=[int(index) for index in np.unravel_index(worst, got.shape)],
        rtol=rtol,
        atol=atol,
    )


def _precision(dtype: np.dtype[Any]) -> float:
    return float(np.nextafter(dtype.type(1), dtype.type(2))) - 1


def _row(difference: Difference) -> list[object]:
    error = difference.largest_error
    if difference.mismatches:
        result = f"{difference.mismatches:,} of {difference.elements:,} differ"
    else:
        result = "within tolerance" if error else "equal"
    where = "" if error == 0 else difference.worst_index
    largest = "not finite" if error is None else f"{error:.3g}"
    return [
        difference.output,
        difference.type,
        result,
        largest,
        where,
        f"{difference.rtol:.2g}",
        f"{difference.atol:.2g}",
    ]
