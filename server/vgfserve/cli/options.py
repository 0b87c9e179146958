"""Arguments that several commands share."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, TypeVar

import typer

from vgfserve.signatures import executable_key

from .errors import CommandError

if TYPE_CHECKING:
    from vgfserve.runtime.hosting import StepOutline

_Method = TypeVar("_Method")

# The names of `runtime.Precision`, which takes long to import.
PrecisionName = Literal["strict", "default", "fast"]
PRECISION_HELP = "strict rounds after every operator; fast also runs fp32 products on fp16 matrices."

JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")]
DeviceOption = Annotated[str, typer.Option(metavar="auto|gpu|cpu|INDEX", help="The Vulkan device.")]
BackendOption = Annotated[str, typer.Option(metavar="auto|compute|data-graph", help="How graphs are run.")]
PrecisionOption = Annotated[
    PrecisionName | None, typer.Option(case_sensitive=False, show_default="default", help=PRECISION_HELP)
]
MethodOption = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="Use this method of a program, in PyTorch's order, as `call` does."),
]
InputsArgument = Annotated[
    list[str] | None,
    typer.Argument(metavar="INPUTS", help="NAME=FILE.npy, .npy files in the model's order, or an .npz file."),
]
ModulesOption = Annotated[
    list[str] | None,
    typer.Option("--module", metavar="NAME=FILE", help="Bind SPIR-V, GLSL or HLSL to a placeholder module."),
]
PushConstantsOption = Annotated[
    list[str] | None,
    typer.Option("--push-constants", metavar="EXECUTABLE=HEX", help="Its whole payload, by name or index."),
]


def choose_method(name: str | None, methods: Mapping[str, _Method], default: _Method | None) -> _Method:
    """What --method names, or else the `default`, which is what `run` runs."""
    if name is None and default is not None:
        return default
    if name is not None and name in methods:
        return methods[name]
    fault = "'forward'" if name is None else f"method {name!r}"
    raise CommandError(f"the model has no {fault}; give --method with one of {list(methods)}")


def parse_pairs(arguments: Iterable[str] | None, form: str) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for argument in arguments or ():
        name, _, value = argument.partition("=")
        if not name or not value:
            raise CommandError(f"expected {form}, got {argument!r}")
        if name in pairs:
            raise CommandError(f"{name!r} is given twice")
        pairs[name] = value
    return pairs


def parse_modules(arguments: Iterable[str] | None) -> dict[str, Path]:
    pairs = parse_pairs(arguments, "--module NAME=FILE")
    return {name: Path(file).expanduser() for name, file in pairs.items()}


def parse_push_constants(arguments: Iterable[str] | None) -> dict[str, bytes]:
    payloads = {}
    for name, digits in parse_pairs(arguments, "--push-constants EXECUTABLE=HEX").items():
        try:
            payloads[name] = bytes.fromhex(digits)
        except ValueError:
            raise CommandError(f"expected bytes in hexadecimal, such as 0000803f, got {digits!r}") from None
    return payloads


def by_executable(steps: Iterable["StepOutline"], payloads: Mapping[str, bytes]) -> dict[str | int, bytes]:
    names = [step.name for step in steps]
    return {executable_key(text, names): payload for text, payload in payloads.items()}
