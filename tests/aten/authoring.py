"""What the files in cases/ are written with. Only the exporter imports them, since they need PyTorch.

    @case(floats(2, 3), integers(3, low=1))
    def quotients(x, divisor):
        return x / divisor, x // divisor

A case is a function, or a module whose constructor takes no arguments. An export takes seconds, so let one
case return many results. They are checked in, so keep them small.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

# A function is called anew for each call, with the random generator seeded for its case.
Argument = torch.Tensor | Callable[[], torch.Tensor]


class call:
    """One call of a case. `fails` has words of the error that it must get, in place of PyTorch's results."""

    def __init__(self, *arguments: Argument, method: str = "forward", fails: str | None = None):
        self.arguments, self.method, self.fails = arguments, method, fails


@dataclass
class Definition:
    subject: Any
    # In order, on one state. The first call of each method is its example for the export.
    calls: Sequence[call]
    # Relative and absolute, for floats. By default it follows each result's type.
    tolerance: float | None = None
    # Words of the error that the program must get. It then has no results.
    refused: str | None = None
    # Export as users do: with VgfPartitioner, and the default decompositions.
    delegate: bool = False
    # Use the default decompositions. Otherwise every operator with a portable kernel is kept whole.
    decompose: bool = False
    # More operators to keep whole, such as torch.ops.aten.linear.default.
    keep: Sequence[Any] = ()
    # Takes the module and its example arguments, and returns the module to export, as a quantiser does.
    prepare: Callable[..., torch.nn.Module] | None = None
    # For torch.export.export, EdgeCompileConfig, to_edge_transform_and_lower and ExecutorchBackendConfig.
    export_options: Mapping[str, Any] = field(default_factory=dict)
    edge_options: Mapping[str, Any] = field(default_factory=dict)
    lowering_options: Mapping[str, Any] = field(default_factory=dict)
    backend_options: Mapping[str, Any] = field(default_factory=dict)


def case(*arguments: Argument, calls: Sequence[call] = (), **options):
    """`options` are `Definition`'s. Random arguments are drawn for two calls, so a batch's rows differ."""
    calls = calls or [call(*arguments)] * (2 if any(map(callable, arguments)) else 1)
    return lambda subject: Definition(subject, calls, **options)


def floats(*shape, low=-2, high=2, dtype=torch.float32) -> Argument:
    """On a grid of 256 steps, which compresses well."""
    return lambda: (torch.randint(256, shape) * ((high - low) / 256) + low).to(dtype)


def integers(*shape, low=-9, high=10, dtype=torch.int64) -> Argument:
    """`high` is left out."""
    return lambda: torch.randint(low, high, shape, dtype=dtype)


def booleans(*shape) -> Argument:
    return integers(*shape, low=0, high=2, dtype=torch.bool)
