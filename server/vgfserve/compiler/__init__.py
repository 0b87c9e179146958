"""Internal: compiles TOSA graphs into compute kernels. It needs no Vulkan; a device is plain data."""

from vgfserve.compiler.cache import DiskCache
from vgfserve.compiler.compile import compile_graph, list_schedules
from vgfserve.compiler.errors import (
    BudgetExceededError,
    CompileError,
    CompileInterruptedError,
    IllegalScheduleError,
    InvalidGraphError,
    UnsupportedGraphError,
)
from vgfserve.compiler.module import GraphModule, Port
from vgfserve.compiler.options import Budget, Options
from vgfserve.compiler.precision import Precision
from vgfserve.compiler.program import Binding, Constant, Dispatch, Kernel, Program, Space, slot_bytes
from vgfserve.compiler.target import MatrixShape, Target
from vgfserve.compiler.tosa.reader import read_graph

__all__ = [
    "Binding",
    "Budget",
    "BudgetExceededError",
    "CompileError",
    "CompileInterruptedError",
    "Constant",
    "DiskCache",
    "Dispatch",
    "GraphModule",
    "IllegalScheduleError",
    "InvalidGraphError",
    "Kernel",
    "MatrixShape",
    "Options",
    "Port",
    "Precision",
    "Program",
    "Space",
    "Target",
    "UnsupportedGraphError",
    "compile_graph",
    "list_schedules",
    "read_graph",
    "slot_bytes",
]
