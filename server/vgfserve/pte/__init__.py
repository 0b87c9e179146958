"""Internal: reads an ExecuTorch program (.pte) into checked tables, which borrow its bytes."""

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
    TensorList,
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
    "TensorList",
    "Value",
    "is_pte",
    "read_pte",
]
