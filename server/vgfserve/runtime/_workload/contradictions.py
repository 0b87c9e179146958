"""Where `run`, which names the tensors of a program's only delegate, would mislead a PyTorch user."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from vgfserve import pte, vgf

_NUMBERED = re.compile(r"(?:in|out)put_(\d{1,9})")

Positions = Mapping[int, Sequence[int]]  # for a value, where the method has it among its arguments or results


def contradictions(program: pte.Program) -> list[str]:
    """For a program that `read_vgf` accepts. Each clause has `run` as its subject."""
    method, call = only_delegate_call(program)
    file = vgf.read_vgf(call.delegate.data)
    arguments, results = _positions(method, method.inputs), _positions(method, method.outputs)
    sources, targets = dict(arguments), dict(results)
    for instruction in method.instructions:
        if isinstance(instruction, pte.KernelCall):  # it quantises an argument, or dequantises a result
            first, last = instruction.arguments[0], instruction.arguments[-1]
            if first in arguments:
                sources[last] = arguments[first]
            if last in results:
                targets[first] = [*targets.get(first, ()), *results[last]]

    named = [
        (each.name, value) for each, value in zip(file.inputs + file.outputs, call.arguments, strict=True)
    ]
    inputs, outputs = named[: len(file.inputs)], named[len(file.inputs) :]
    found = [
        *_compare(
            {name: sources.get(value, ())[:1] for name, value in inputs}, arguments, "input", "argument"
        ),
        *_compare({name: targets.get(value, ()) for name, value in outputs}, results, "output", "result"),
    ]
    if reordered := [name for name, value in named if _is_reordered(method.values[value])]:
        found.append(f"has {_listed(reordered)} in channels-last memory order, not in PyTorch's shape")
    return found


def only_delegate_call(program: pte.Program) -> tuple[pte.Method, pte.DelegateCall]:
    return next(
        (method, instruction)
        for method in program.methods
        for instruction in method.instructions
        if isinstance(instruction, pte.DelegateCall)
    )


def passes_straight_through(method: pte.Method, call: pte.DelegateCall) -> bool:
    """Whether the delegate gets just the method's arguments and results, each once and as it is."""
    edges = [*method.inputs, *method.outputs]
    return (
        len(method.instructions) == 1
        and method.result_count in (0, len(method.outputs))
        and sorted(call.arguments) == sorted(set(edges)) == sorted(edges)
        and not any(_is_reordered(method.values[value]) for value in edges)
    )


def _positions(method: pte.Method, values: Sequence[int]) -> Positions:
    positions = defaultdict(list)
    for position, value in enumerate(values):
        if isinstance(method.values[value], pte.Tensor):
            positions[value].append(position)
    return dict(positions)


def _compare(named: Mapping[str, Sequence[int]], own: Positions, side: str, role: str) -> Iterator[str]:
    """`named` has the method's arguments or results that each of `run`'s names stands for."""
    misnamed = [
        f"{name} is {role} {positions[0]}" if positions else f"{name} is no {role}"
        for name, positions in named.items()
        if not positions or ((match := _NUMBERED.fullmatch(name)) and int(match[1]) not in positions)
    ]
    if misnamed:
        yield f"does not number its {side}s as the program does its {role}s: {_listed(misnamed)}"
    names = defaultdict(list)
    for name, positions in named.items():
        if len(positions) > 1:
            yield f"has {role}s {_listed(sorted(positions))} only once, as {name}"
        for position in positions:
            names[position].append(name)
    for position, repeated in names.items():
        if len(repeated) > 1:
            yield f"has {role} {position} more than once, as {_listed(repeated)}"
    if missing := sorted(each for positions in own.values() for each in positions if each not in names):
        yield f"has no {side} for {role}{'s' * (len(missing) > 1)} {_listed(missing)}"


def _is_reordered(value: pte.Value) -> bool:
    return isinstance(value, pte.Tensor) and list(value.dim_order) != sorted(value.dim_order)


def _listed(items: Sequence[object]) -> str:
    *others, last = map(str, items)
    return f"{', '.join(others)} and {last}" if others else last
