"""Where `run`, which names the tensors of a program's only delegate, would mislead a PyTorch user."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from vgfserve import pte, vgf

_NUMBERED = re.compile(r"(?:in|out)put_(\d{1,9})")
_ADVICE = "`call` takes and gives what the exported function does"

Positions = Mapping[int, Sequence[int]]  # for a value, where the method has it among its arguments or results


def contradictions(program: pte.Program) -> tuple[str, ...]:
    """For a program that `read_vgf` accepts. There is a warning for each kind that it has."""
    method, call = next(
        (method, instruction)
        for method in program.methods
        for instruction in method.instructions
        if isinstance(instruction, pte.DelegateCall)
    )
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
        found.append(f"`run` has {_listed(reordered)} in channels-last memory order, not in PyTorch's shape")
    return tuple(f"{each}; {_ADVICE}" for each in found)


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
        yield f"`run` does not number its {side}s as the program does its {role}s: {_listed(misnamed)}"
    names = defaultdict(list)
    for name, positions in named.items():
        if len(positions) > 1:
            yield f"`run` has {role}s {_listed(sorted(positions))} only once, as {name}"
        for position in positions:
            names[position].append(name)
    for position, repeated in names.items():
        if len(repeated) > 1:
            yield f"`run` has {role} {position} more than once, as {_listed(repeated)}"
    if missing := sorted(each for positions in own.values() for each in positions if each not in names):
        yield f"`run` has no {side} for {role}{'s' * (len(missing) > 1)} {_listed(missing)}"


def _is_reordered(value: pte.Value) -> bool:
    return isinstance(value, pte.Tensor) and list(value.dim_order) != sorted(value.dim_order)


def _listed(items: Sequence[object]) -> str:
    *others, last = map(str, items)
    return f"{', '.join(others)} and {last}" if others else last
