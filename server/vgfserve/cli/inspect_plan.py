"""The kernels and the memory that a model compiles to."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from itertools import groupby
from pathlib import Path
from typing import Any

from rich.filesize import decimal

from vgfserve.compiler import Program, Space
from vgfserve.runtime import CompiledExecution, Context, ModuleImplementation, SessionOptions, Workload
from vgfserve.runtime.hosting import programs_of

from .display import console, print_facts, print_table
from .errors import CommandError
from .inspect_file import Json, printable
from .local_model import find_method
from .options import parse_pairs


def parse_shapes(arguments: Iterable[str] | None) -> dict[str, tuple[int, ...]]:
    shapes = {}
    for name, text in parse_pairs(arguments, "--shape NAME=1x8x8").items():
        sizes = re.split(r"[xX,]", text.strip("[]() "))
        if not all(size.strip().isdecimal() for size in sizes):
            raise CommandError(f"expected a shape such as 1x8x8, got {text!r}")
        shapes[name] = tuple(map(int, sizes))
    return shapes


def make_plan(
    workload: Workload,
    method: str | None,
    device: str,
    batch: int,
    shapes: Mapping[str, tuple[int, ...]],
    modules: Mapping[str, Path],
    precision: str,
) -> Json:
    declared = {resource.name: resource.shape for resource in find_method(workload, method).arguments}
    if unknown := shapes.keys() - declared.keys():
        raise CommandError(f"the model has no input {min(unknown)!r}; its inputs are {list(declared)}")
    shapes = declared | dict(shapes)
    for name, shape in shapes.items():
        if -1 in shape:
            raise CommandError(f"input {name!r} has the dynamic shape {list(shape)}: give --shape NAME=SHAPE")
    implementations = {name: ModuleImplementation.from_file(path) for name, path in modules.items()}
    options = SessionOptions(precision=precision)
    with (
        Context.create(device, "compute") as context,
        CompiledExecution(context, workload, modules=implementations, options=options) as compiled,
    ):
        plan = compiled.compile(batch, shapes, method=method)
        return {
            "device": context.info.name,
            "precision": compiled.precision,
            "batch": plan.batch,
            "input_shapes": dict(plan.input_shapes),
            "output_shapes": dict(plan.output_shapes),
            "constant_bytes": plan.constant_bytes,
            "scratch_bytes": plan.scratch_bytes,
            "execution_bytes": plan.execution_bytes,
            "steps": [asdict(step) for step in plan.steps],
            "memory": [
                {"graph": index, **block}
                for index, program in enumerate(programs_of(plan))
                for block in _blocks(program)
            ],
        }


def _blocks(program: Program) -> list[Json]:
    """Each range of scratch memory that a kernel writes, and the last kernel that reads it."""
    blocks: list[Json] = []
    current: dict[tuple[int, int], Json] = {}
    for step, dispatch in enumerate(program.dispatches):
        for binding in dispatch.bindings:
            if binding.space is not Space.SCRATCH:
                continue
            place = binding.index, binding.offset
            if binding.writes or place not in current:
                current[place] = {
                    "buffer": binding.index,
                    "offset": binding.offset,
                    "bytes": binding.size,
                    "written_by": step,
                }
                blocks.append(current[place])
            current[place]["last_used_by"] = step
    return blocks


def _operators(names: Iterable[str]) -> str:
    runs = [(name, len(list(run))) for name, run in groupby(names)]
    return " ".join(name if count == 1 else f"{name}*{count}" for name, count in runs)


def print_plan(plan: Mapping[str, Any]) -> None:
    steps, memory = plan["steps"], plan["memory"]
    print_table(
        (">#", "Wait", "Kernel", "Path", "Operators", "Grid", "Detail"),
        (
            (
                index,
                "barrier" if step["barrier"] else "",
                printable(step["name"]),
                step["path"],
                _operators(step["operators"]),
                "x".join(map(str, step["grid"])),
                step["detail"],
            )
            for index, step in enumerate(steps)
        ),
    )
    if memory:
        console.print()
        print_table(
            (">Graph", ">Scratch buffer", ">Offset", ">Bytes", ">Written by", ">Last used by"),
            (block.values() for block in memory),
        )
    console.print()
    print_facts(
        {
            "Device": plan["device"],
            "Precision": plan["precision"],
            "Batch": plan["batch"],
            "Dispatches": f"{len(steps)}, with {sum(step['barrier'] for step in steps)} barriers",
            "Weights": f"{decimal(plan['constant_bytes'])}, shared by all sessions",
            "Scratch": f"{decimal(plan['scratch_bytes'])}, "
            f"reused for {decimal(sum(block['bytes'] for block in memory))} of tensors",
            "Each session": decimal(plan["execution_bytes"]),
        }
    )
