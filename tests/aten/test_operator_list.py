"""docs/operators.md, the registry, ExecuTorch's kernels and the cases must agree on the operators."""

import re
from pathlib import Path

from tests.aten import archive, unexported
from tests.support.programs import assert_results, load_family
from vgfserve import pte
from vgfserve.compiler.aten.registry import LOWERINGS, REFUSED
from vgfserve.runtime import Session, Workload

MANUAL = Path(__file__).parents[2] / "docs" / "operators.md"
KERNELS = set(archive.KERNELS.read_text().split())


def rows(heading):
    """The cells of the table under a heading, without its header."""
    section = MANUAL.read_text().partition(f"### {heading}\n")[2].partition("\n#")[0]
    return [line.strip("| ").split(" | ") for line in section.splitlines() if line.startswith("|")][2:]


def names(cell):
    """In full, as programs spell them. `add.{out,Scalar_out}` is two."""
    found = []
    for short in re.findall(r"`([^`]+)`", cell):
        name, _, forms = (short if "::" in short else f"aten::{short}").partition(".")
        found += [f"{name}.{form}" for form in forms.strip("{}").split(",")]
    return found


def test_the_manual_lists_the_operators_that_run():
    kernels, others = (
        sorted(name for _, cell in rows(heading) for name in names(cell))
        for heading in ("ExecuTorch's kernels that run", "Further operators that run")
    )
    assert kernels == sorted(LOWERINGS.keys() & KERNELS)
    assert others == sorted(LOWERINGS.keys() - KERNELS)


def test_the_manual_gives_the_reason_for_each_refusal():
    listed = {name: reason for cell, reason in rows("Operators that do not run") for name in names(cell)}
    assert {name: reason[0].lower() + reason[1:] for name, reason in listed.items()} == REFUSED


def test_each_of_executorchs_kernels_either_runs_or_is_refused():
    assert len(KERNELS) > 200
    assert not KERNELS - LOWERINGS.keys() - REFUSED.keys()
    assert not LOWERINGS.keys() & REFUSED.keys()


def test_each_operator_that_runs_has_a_case():
    cases = (case for family in archive.families() for case in load_family(family).values())
    exported = {
        instruction.operator
        for case in cases
        if not case.refused
        for method in pte.read_pte(memoryview(case.program)).methods
        for instruction in method.instructions
        if isinstance(instruction, pte.KernelCall)
    }
    assert LOWERINGS.keys() - exported == {operator for operator, *_ in unexported.CALLS}


def test_operators_that_no_export_has(context):
    program, arguments, results = unexported.all_calls()
    with Session(context, Workload.from_vgf(program)) as session:
        assert_results(session.call(*arguments), results)
