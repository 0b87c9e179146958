"""Joins emitted kernels into a program: their order, their barriers, and a home for every tensor."""

import math
from functools import cache

from vgfserve.compiler.buffers import Buffer, StateBuffer, stored_bytes
from vgfserve.compiler.errors import UnsupportedGraphError
from vgfserve.compiler.ir import Graph, Node
from vgfserve.compiler.kernels.context import EmittedKernel
from vgfserve.compiler.memory import Access, Block, assign_waves, place_blocks
from vgfserve.compiler.passes.settings import Settings
from vgfserve.compiler.program import Binding, Constant, Dispatch, Kernel, Program, Space
from vgfserve.compiler.work import count


def link(graph: Graph, emitted: list[EmittedKernel], settings: Settings) -> Program:
    target = settings.target
    waves = assign_waves([Access([use.buffer for use in kernel.uses], kernel.results) for kernel in emitted])
    in_order = sorted(zip(waves, emitted, strict=True), key=lambda pair: pair[0])

    # Where each tensor is: a space, an index in it, and an offset.
    homes: dict[Buffer, tuple[Space, int, int]] = {
        node: (Space.INPUT, i, 0) for i, node in enumerate(graph.inputs)
    }
    homes |= {node: (Space.OUTPUT, i, 0) for i, node in enumerate(graph.outputs)}
    used = dict.fromkeys(use.buffer for _, kernel in in_order for use in kernel.uses)
    for node in (*homes, *used):
        if stored_bytes(node) > target.max_buffer_bytes:
            raise UnsupportedGraphError(
                f"{node} needs {stored_bytes(node)} bytes; "
                f"the device's largest buffer has {target.max_buffer_bytes}"
            )
    blocks: dict[Node, Block] = {}
    for wave, kernel in in_order:
        for use in kernel.uses:
            if isinstance(use.buffer, Node) and use.buffer not in homes and not use.buffer.is_constant:
                first = blocks[use.buffer].first_wave if use.buffer in blocks else wave
                blocks[use.buffer] = Block(stored_bytes(use.buffer), first, wave)
    places, scratch_sizes = place_blocks(list(blocks.values()), target, reuse=settings.options.reuse_memory)
    weights = {node: node.contents for node in used if isinstance(node, Node) and node.contents is not None}
    settings.budget.check_bytes(sum(scratch_sizes) + sum(map(stored_bytes, [*homes, *weights])), "the model")
    homes |= {node: (Space.SCRATCH, *place) for node, place in zip(blocks, places, strict=True)}
    homes |= {each: (each.space, each.number, 0) for each in used if isinstance(each, StateBuffer)}

    constants: dict[Constant, int] = {}
    for node, contents in weights.items():
        constant = Constant(contents.digest, stored_bytes(node), contents.pack)
        homes[node] = (Space.CONSTANT, constants.setdefault(constant, len(constants)), 0)

    kernels: dict[Kernel, int] = {}
    counts_of = cache(count)
    dispatches = []
    previous_wave = 0
    for wave, kernel in in_order:
        bindings = []
        for use in kernel.uses:
            space, index, offset = homes[use.buffer]
            bindings.append(
                Binding(space, index, offset + use.offset, use.size, use.buffer in kernel.results)
            )
        code = Kernel(kernel.spirv, len(bindings), kernel.subgroup_size)
        dispatches.append(
            Dispatch(
                name=kernel.name,
                path=kernel.path,
                detail=kernel.detail,
                operators=kernel.operators,
                kernel=kernels.setdefault(code, len(kernels)),
                grid=kernel.grid,
                bindings=tuple(bindings),
                barrier=wave != previous_wave,
                work=counts_of(code).work(sum(use.size for use in kernel.uses), math.prod(kernel.grid)),
            )
        )
        previous_wave = wave

    return Program(
        batch=settings.options.batch,
        kernels=tuple(kernels),
        dispatches=tuple(dispatches),
        constants=tuple(constants),
        scratch_sizes=tuple(scratch_sizes),
        input_sizes=tuple(map(stored_bytes, graph.inputs)),
        output_sizes=tuple(map(stored_bytes, graph.outputs)),
        output_shapes=tuple(node.shape[1:] for node in graph.outputs),
    )
