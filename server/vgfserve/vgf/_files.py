"""The entry point for reading a model."""

import mmap
import os
from pathlib import Path

from vgfserve.pte import is_pte
from vgfserve.vgf._executorch import decode_program
from vgfserve.vgf._reader import decode_vgf
from vgfserve.vgf._tables import VgfFile


def read_vgf(source: str | os.PathLike[str] | bytes | bytearray | memoryview | mmap.mmap) -> VgfFile:
    """Read and check a VGF, or an ExecuTorch program that is one VGF delegate, from a path or from memory.

    Constants and SPIR-V are views of the memory given, which must not change while they are in use.
    Raises VgfFormatError for a bad file, and OSError for a path that cannot be read.
    """
    if isinstance(source, str | os.PathLike):
        source = Path(source).read_bytes()
    data = memoryview(source).cast("B").toreadonly()
    return decode_program(data) if is_pte(data) else decode_vgf(data)
