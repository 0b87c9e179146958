"""An ExecuTorch program's methods and state, and what keeps it from running."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from math import prod

from rich.filesize import decimal

from vgfserve.runtime import Workload, hosting
from vgfserve.signatures import Declared

from .display import console, describe_metadata, print_facts, print_table
from .inspect_file import Json


def program_as_json(workload: Workload, only: str | None) -> Json:
    """Of all its methods, or `only` one."""
    methods = workload.methods if only is None else {only: hosting.signature(workload, only)}
    return {
        "methods": {
            name: {"arguments": _tensors(method.arguments), "results": _tensors(method.results)}
            for name, method in methods.items()
        },
        "state": _tensors(workload.state),
        "state_bytes": sum(prod(each.shape) * each.dtype.itemsize for each in workload.state),
        "metadata": dict(workload.metadata),
        "warnings": hosting.warnings(workload),
        "unsupported": [
            refusal._asdict()
            for refusal in hosting.refusals(workload)
            if not refusal.method or refusal.method in methods
        ],
    }


def is_refused(workload: Workload, method: str | None, report: Json) -> bool:
    """Whether the report lists a reason why this method cannot run."""
    if method is None and not hosting.is_whole_program(workload):
        return False  # `run` takes it as a VGF, whatever is wrong with the program around that
    refused = {each["method"] for each in report.get("unsupported", ())}
    if method is None and "forward" not in workload.methods:
        return bool(refused)
    return bool(refused & {"", method or "forward"})


def _tensors(tensors: Iterable[Declared]) -> list[Json]:
    return [{"name": each.name, "dtype": each.dtype.name, "shape": each.shape} for each in tensors]


def _types(tensors: Iterable[Json]) -> str:
    return ", ".join(f"{each['dtype']}{list(each['shape'])}" for each in tensors)


def _state_rows(state: Iterable[Json]) -> Iterator[tuple[str, ...]]:
    """A language model has like tensors for every layer, which would push all else off the screen."""
    for described, run in groupby(state, lambda each: _types([each])):
        names = [each["name"] for each in run]
        if len(names) > 2:
            yield f"{names[0]} to {names[-1]}", f"{len(names)} of {described}"
        else:
            yield from ((name, described) for name in names)


def print_program(report: Json) -> None:
    facts: dict[str, object] = {
        f"Method {name}": f"({_types(method['arguments'])}) -> ({_types(method['results'])})"
        for name, method in report["methods"].items()
    }
    facts["State"] = f"{decimal(report['state_bytes'])} for each sequence" if report["state"] else "none"
    print_facts(facts | describe_metadata(report["metadata"]))
    tables: list[tuple[tuple[str, ...], list[tuple[str, ...]]]] = [
        (("State", "Type"), list(_state_rows(report["state"]))),
        (("Warning",), [(warning,) for warning in report["warnings"]]),
        (("Method", "Unsupported"), [(x["method"] or "all", x["reason"]) for x in report["unsupported"]]),
    ]
    for headings, rows in tables:
        if rows:
            console.print()
            print_table(headings, rows)
