"""Keeps a driver from putting off loads until their values are needed."""

from vgfserve.spirv.builder import Builder
from vgfserve.spirv.enums import Op, Scope

_ACQUIRE_RELEASE_BUFFERS = 0x48


def start_loads(builder: Builder) -> None:
    """All loads so far start before the code that follows, so a thread waits for memory only once.

    To save registers, NVIDIA's compiler moves each load down to its first use, but not past a memory barrier.
    At a wider scope, Mesa 22's llvmpipe would wait there for threads that have ended, and drop the others.
    """
    scope, semantics = builder.integer(Scope.SUBGROUP), builder.integer(_ACQUIRE_RELEASE_BUFFERS)
    builder.statement(Op.MEMORY_BARRIER, scope.id, semantics.id)
