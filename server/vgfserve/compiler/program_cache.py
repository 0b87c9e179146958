"""Keeps programs in a disk cache. The key covers the compiler's source, so the format needs no version."""

import base64
import functools
import hashlib
import json
from collections.abc import Sequence
from dataclasses import astuple
from pathlib import Path

from vgfserve.compiler.cache import DiskCache
from vgfserve.compiler.options import Options
from vgfserve.compiler.program import Binding, Constant, Dispatch, Kernel, Program, Space
from vgfserve.compiler.target import Target
from vgfserve.compiler.tosa.reader import GraphModule

_INLINE_BYTES = 1 << 16  # larger constants get entries of their own, which all programs share


@functools.cache
def _source_digest() -> str:
    digest = hashlib.sha256()
    for package in "compiler", "spirv":
        for path in sorted((Path(__file__).parents[1] / package).rglob("*.py")):
            digest.update(path.read_bytes())
    return digest.hexdigest()


def program_key(
    module: GraphModule, input_shapes: Sequence[Sequence[int]], target: Target, options: Options
) -> str:
    shapes = [[int(size) for size in shape] for shape in input_shapes]
    return repr(("program", _source_digest(), module.digest, shapes, target, options))


def _text(data: bytes) -> str:
    return base64.b64encode(data).decode()


def save_program(cache: DiskCache, key: str, program: Program) -> None:
    constants = []
    for constant in program.constants:
        is_inline = len(constant.data) <= _INLINE_BYTES
        if not is_inline and not cache.touch(constant.digest):
            cache.put(constant.digest, constant.data)
        constants.append((constant.digest, _text(constant.data) if is_inline else None))
    record = (
        program.batch,
        [(_text(kernel.spirv), kernel.binding_count, kernel.subgroup_size) for kernel in program.kernels],
        [astuple(dispatch) for dispatch in program.dispatches],
        constants,
        (program.scratch_sizes, program.input_sizes, program.output_sizes),
        program.output_shapes,
    )
    cache.put(key, json.dumps(record).encode())


def load_program(cache: DiskCache, key: str) -> Program | None:
    record = cache.get(key)
    if record is None:
        return None
    batch, kernels, dispatches, stored_constants, (scratch, inputs, outputs), shapes = json.loads(record)
    constants = []
    for digest, text in stored_constants:
        data = cache.get(digest) if text is None else base64.b64decode(text)
        if data is None:
            return None
        constants.append(Constant(digest, data))
    return Program(
        batch,
        tuple(Kernel(base64.b64decode(text), *rest) for text, *rest in kernels),
        tuple(
            Dispatch(
                name,
                path,
                detail,
                tuple(operators),
                kernel,
                tuple(grid),
                tuple(Binding(Space(space), *rest) for space, *rest in bindings),
                barrier,
            )
            for name, path, detail, operators, kernel, grid, bindings, barrier in dispatches
        ),
        tuple(constants),
        tuple(scratch),
        tuple(inputs),
        tuple(outputs),
        tuple(map(tuple, shapes)),
    )
