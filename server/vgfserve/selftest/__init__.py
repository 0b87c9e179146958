"""Internal: known-answer tests of every kernel family, which `vgf-serve doctor --check` runs."""

from vgfserve.selftest import attention, elements, products, rows
from vgfserve.selftest.problem import Problem
from vgfserve.selftest.trial import Outcome, try_problem, workload_of

__all__ = ["FAMILIES", "Outcome", "Problem", "all_problems", "try_problem", "workload_of"]

# Every path that a plan can show.
FAMILIES = (
    "map",
    "window",
    "reduce",
    "scatter",
    "vector",
    "dot-product",
    "cooperative-matrix",
    "few-rows",
    "stream-attention",
    "subgroup-attention",
    "workgroup-attention",
)


def all_problems() -> list[Problem]:
    """The simplest come first, so that the first failure says the most."""
    return [make() for subject in (elements, rows, products, attention) for make in subject.PROBLEMS]
