"""Provisional programs, which answer while the full program's slow kernels build.

A driver takes seconds over a kernel with workgroup matrices, and a tenth of a second over any other. The
program for a device without them has the same weights, so the two can be on the device together.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace

from vgfserve.compiler import Kernel, Program, Target
from vgfserve.gpu.pipelines import pipeline_key
from vgfserve.runtime._build.programs import shader_of
from vgfserve.runtime._context.open_device import OpenDevice
from vgfserve.spirv.enums import Capability, Op

_HEADER_WORDS = 5
_DECLARES_CAPABILITY = 2 << 16 | Op.CAPABILITY


def quick_target(target: Target) -> Target:
    return replace(target, workgroup_shapes=())


def is_slow(kernel: Kernel) -> bool:
    return Capability.TENSOR_ADDRESSING_NV in _capabilities(kernel)


def has_slow_rival(kernel: Kernel) -> bool:
    """Of a quick program's kernel. Workgroup matrices only ever replace a subgroup's fp16 matrices."""
    return {Capability.COOPERATIVE_MATRIX_KHR, Capability.FLOAT_16} <= set(_capabilities(kernel))


def first_program(
    opened: OpenDevice, compile_for: Callable[[Target], Program], is_cached: Callable[[Target], bool]
) -> tuple[Program, bool]:
    """The best program that can be built quickly, and whether it is provisional.

    It never compiles twice, which would delay the first answer nearly as much as a slow kernel does.
    """
    full, quick = opened.target, quick_target(opened.target)
    if quick == full:
        return compile_for(full), False
    if opened.cache and is_cached(full):
        program = compile_for(full)
        keys = (pipeline_key(opened.device, shader_of(each)) for each in program.kernels if is_slow(each))
        if all(map(opened.cache.get, keys)):
            return program, False
    program = compile_for(quick)
    return program, any(map(has_slow_rival, program.kernels))


def _capabilities(kernel: Kernel) -> Iterator[int]:
    """They open a module, so the rest need not be parsed."""
    words, at = memoryview(kernel.spirv).cast("I"), _HEADER_WORDS
    while words[at] == _DECLARES_CAPABILITY:
        yield words[at + 1]
        at += 2
