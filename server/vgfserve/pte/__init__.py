"""Internal: reads an ExecuTorch program (.pte) into checked tables, with the bytes of its delegates."""

from vgfserve.pte._reader import PteFormatError, is_pte, read_pte
from vgfserve.pte._tables import (
    ControlFlow,
    Delegate,
    DelegateCall,
    Instruction,
    KernelCall,
    Method,
    OtherValue,
    Program,
    Tensor,
    Value,
)

__all__ = [
    "ControlFlow",
    "Delegate",
    "DelegateCall",
    "Instruction",
    "KernelCall",
    "Method",
    "OtherValue",
    "Program",
    "PteFormatError",
    "Tensor",
    "Value",
    "is_pte",
    "read_pte",
]
