"""Tables for people and JSON for scripts."""

import json
import math
import sys
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from typing import Any

from rich import box
from rich.console import Console
from rich.filesize import decimal
from rich.table import Column, Table

from vgfclient import Model, TensorSpec
from vgfserve.signatures import describe_signature

from .arrays import describe

# Names come from files and servers, so they must not be read as markup.
console = Console(markup=False, highlight=False, emoji=False)
UNWRAPPED = 1000  # a width at which a row stays on one line, so that it can be searched for


def _plain(value: object) -> str:
    """Names come from files and servers, so they must not drive the terminal. Line breaks are kept."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in str(value))


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2, default=str))


def print_table(headings: Iterable[str], rows: Iterable[Iterable[object]]) -> None:
    """A heading that starts with ">" is aligned right."""
    columns = [
        Column(heading.lstrip(">"), justify="right" if heading.startswith(">") else "left", overflow="fold")
        for heading in headings
    ]
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for row in rows:
        table.add_row(*map(_plain, row))
    console.print(table)


def print_facts(facts: dict[str, object]) -> None:
    """One fact a line, never wrapped, so that digests can be copied."""
    width = max(len(_plain(label)) for label in facts)
    for label, value in facts.items():
        console.print(_plain(label).ljust(width + 2), style="bold", end="")
        console.print(_plain(value), soft_wrap=True)


def print_warnings(warnings: Iterable[str]) -> None:
    for warning in warnings:
        print(f"warning: {_plain(warning)}", file=sys.stderr)


def describe_metadata(metadata: Mapping[str, Iterable[object]]) -> dict[str, object]:
    return {f"Metadata {name}": ", ".join(map(str, values)) for name, values in metadata.items()}


def describe_precision(level: str | None) -> dict[str, object]:
    """Nothing where the driver decides."""
    return {"Precision": level} if level else {}


def milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:.3f} ms"


def model_as_json(model: Model) -> dict[str, Any]:
    return asdict(model) | {"created": model.created.isoformat()}


def print_change(model: Model, text: str, *, as_json: bool) -> None:
    """What a command that changes which version serves has done."""
    print_warnings(model.warnings)
    if as_json:
        print_json(model_as_json(model))
    else:
        print(_plain(text))


def describe_standing(model: Model) -> str:
    flags = {"serving": model.serving, "pinned": model.pinned, "unloaded": model.unloaded}
    return ", ".join(word for word, is_set in flags.items() if is_set)


def _describe_spec(spec: TensorSpec) -> str:
    scaling = spec.quantization
    return describe(spec) + (
        f", scale {scaling.scale:.9g}, zero point {scaling.zero_point}" if scaling else ""
    )


def _describe_program(model: Model) -> dict[str, object]:
    """Nothing for a model whose inputs and outputs say it all."""
    facts: dict[str, object] = {
        f"Method {name}": describe_signature("", method.arguments, method.results)
        for name, method in model.methods.items()
        if len(model.methods) > 1 or (method.arguments, method.results) != (model.inputs, model.outputs)
    }
    if model.state:
        size = sum(math.prod(spec.shape) * spec.dtype.itemsize for spec in model.state)
        facts["State"] = f"{decimal(size)} for each sequence"
    return facts | describe_metadata(model.metadata)


def print_model(model: Model) -> None:
    batchable = model.batchable if model.executables else any(x.batchable for x in model.methods.values())
    print_facts(
        {
            **({"Model": model} if model.name else {}),
            **({"Status": standing} if (standing := describe_standing(model)) else {}),
            "Digest": model.digest,
            "Size": decimal(model.size_bytes),
            **{f"Input {spec.name}": _describe_spec(spec) for spec in model.inputs},
            **{f"Output {spec.name}": _describe_spec(spec) for spec in model.outputs},
            **{
                f"Push constants {executable.name}": f"{executable.push_constant_bytes} bytes"
                for executable in model.executables
                if executable.push_constant_bytes
            },
            **_describe_program(model),
            "Batching": "across requests" if batchable else "rows run in turn",
            **describe_precision(model.precision),
        }
    )
