"""Imports whole ExecuTorch programs: their own operators and their delegates become one graph a method."""

from vgfserve.compiler.aten.program import ProgramMethod, WholeProgram, import_program
from vgfserve.compiler.aten.refusals import UnsupportedProgramError
from vgfserve.compiler.aten.state import StateTensor
from vgfserve.compiler.aten.steps import DelegateStep, GraphStep, LoweredMethod
from vgfserve.compiler.aten.types import TensorType

__all__ = [
    "DelegateStep",
    "GraphStep",
    "LoweredMethod",
    "ProgramMethod",
    "StateTensor",
    "TensorType",
    "UnsupportedProgramError",
    "WholeProgram",
    "import_program",
]
