"""`vgf-serve doctor --check`: known answers from every kernel family, as a report to paste into a bug."""

import platform
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict
from typing import Any

from vgfserve import __version__
from vgfserve.runtime import Context
from vgfserve.runtime.hosting import target_of
from vgfserve.selftest import FAMILIES, Outcome, Problem, all_problems, try_problem

_MATRIX_FAMILIES = frozenset(("cooperative-matrix", "subgroup-attention", "workgroup-attention"))
_GPU_BATCHES, _CPU_BATCHES = (1, 32), (1, 2)  # a full GPU gets other tiles than an idle one

Write = Callable[[str], object]


def check_kernels(device: str, write: Write) -> dict[str, Any]:
    """Writes the report as it goes, so that a driver's crash shows where it happened. Returns it as data."""
    start = time.monotonic()
    with Context.create(device, "compute") as context:
        facts, keeps_nan = _facts(context), target_of(context).preserves_nan
        problems = [each for each in all_problems() if keeps_nan or not each.has_special_values]
        write("".join(f"\n{label + ':':<9}{_in_words(value)}" for label, value in facts.items()) + "\n\n")
        usual = list(_try_each(context, problems, write))
        is_lost = context.lost
    # Without matrices, the same layers take other kernels. That tests those, and shows if they would help.
    repeated = [
        problem
        for problem, outcome in zip(problems, usual, strict=False)
        if _MATRIX_FAMILIES.intersection(outcome.families)
    ]
    plain: list[Outcome] = []
    if repeated and not is_lost:
        write("\nAgain, as with VGF_COOPERATIVE_MATRIX=off:\n")
        with Context.create(device, "compute", cooperative_matrix=False) as context:
            plain = list(_try_each(context, repeated, write))

    outcomes = usual + plain
    failed = sum(bool(each.fault) for each in outcomes)
    unused = [name for name in FAMILIES if not any(name in each.families for each in outcomes)]
    write(f"\n{len(outcomes) - failed} passed and {failed} failed in {time.monotonic() - start:.0f} s.\n")
    if unused and not failed:
        write(f"Kernel families that this device does not use: {', '.join(unused)}.\n")
    return {
        "ok": not failed,
        **{label.lower(): value for label, value in facts.items()},
        "tests": list(map(_as_json, usual)),
        "tests_without_matrices": list(map(_as_json, plain)),
        "families_not_run": unused,
    }


def _facts(context: Context) -> dict[str, Any]:
    info = context.info
    return {
        "Version": f"vgf-serve {__version__}, Python {platform.python_version()}, {platform.platform()}",
        "Device": f"{info.name} ({info.kind}, vendor {info.vendor_id:#x})",
        "Driver": f"{info.driver}, Vulkan {info.api_version}",
        "Limits": asdict(target_of(context)),
    }


def _in_words(value: object) -> str:
    if isinstance(value, dict):
        return " ".join(f"{name}={_in_words(each)}" for name, each in value.items() if each)
    if isinstance(value, tuple):
        return ",".join("x".join(map(str, x.values())) if isinstance(x, dict) else str(x) for x in value)
    return str(value)


def _try_each(context: Context, problems: Iterable[Problem], write: Write) -> Iterator[Outcome]:
    for problem in problems:
        write(f"{problem.name:<36}")
        outcome = try_problem(context, problem, _CPU_BATCHES if context.info.is_cpu else _GPU_BATCHES)
        write(f"{'FAILED' if outcome.fault else 'ok':<8}{', '.join(outcome.families)}\n")
        if outcome.fault:
            write("".join(f"    {line}\n" for line in (outcome.fault, *_kernels(outcome))))
        yield outcome
        if context.lost:
            write("The device is lost, so the other tests cannot run.\n")
            return


def _kernels(outcome: Outcome) -> list[str]:
    return [f"{step.path}: {step.name} {step.detail}" for step in outcome.steps]


def _as_json(outcome: Outcome) -> dict[str, Any]:
    return {
        "name": outcome.problem,
        "ok": not outcome.fault,
        "fault": outcome.fault,
        "families": outcome.families,
        "kernels": _kernels(outcome),
    }
