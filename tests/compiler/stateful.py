"""Builds graphs with state, runs their programs on slots, and looks for races in them."""

import itertools
from dataclasses import replace

import numpy as np

from tests.compiler.programs import compile_module
from vgfserve.compiler import GraphModule, Port, Space, build, slot_bytes
from vgfserve.compiler.element_types import INT32
from vgfserve.compiler.ir import Graph, Node
from vgfserve.gpu.api import vk
from vgfserve.gpu.commands import Launch
from vgfserve.gpu.device import temporary
from vgfserve.gpu.memory import Need, allocate_spans
from vgfserve.gpu.pipelines import Shader, create_compute_pipeline, create_descriptor_sets, create_layout
from vgfserve.gpu.submission import run_once
from vgfserve.runtime._context.context import device_of

SLOTS, ROWS = 5, (3, 0, 4)  # the requests' slots are neither in order nor neighbours
_FILLER = 0xA5


def given(*shape, dtype=INT32):
    return Node("INPUT", dtype, shape)


def state(index, *shape, dtype=INT32):
    return Node("STATE", dtype, shape, attributes={"index": index})


def gather(x, indices):
    return Node("GATHER", x.dtype, build.with_size(x.shape, 1, indices.shape[1]), (x, indices))


def scatter(x, indices, rows):
    return Node("SCATTER", x.dtype, x.shape, (x, indices, rows))


def module_of(inputs, outputs, updates):
    """`updates` maps each state to its new value."""
    graph = Graph(tuple(inputs), tuple(outputs), None, tuple(updates), tuple(updates.values()))
    ports = [tuple(Port(0, 0, x.dtype.numpy, x.shape) for x in nodes) for nodes in (inputs, outputs)]
    return GraphModule(*ports, graph, (), {})


def through_state(module):
    """The graph of a module, with every input read from a state and every output written to one."""
    graph = module.graph
    ports = [state(i, *x.shape, dtype=x.dtype) for i, x in enumerate(graph.inputs + graph.outputs)]
    graph = graph.rewrite(dict(zip(graph.inputs, ports, strict=False)).get)
    return module_of([], [], dict(zip(ports, graph.inputs + graph.outputs, strict=True)))


def waves(program):
    numbers = itertools.accumulate(dispatch.barrier for dispatch in program.dispatches)
    numbered = itertools.groupby(zip(numbers, program.dispatches, strict=True), lambda pair: pair[0])
    return [[dispatch for _, dispatch in wave] for _, wave in numbered]


def assert_no_race(program):
    """lavapipe runs one dispatch at a time, so results alone would not show a missing barrier."""
    for wave in waves(program):
        for writer, other in itertools.permutations(wave, 2):
            for a, b in itertools.product(writer.bindings, other.bindings):
                overlap = a.offset < b.offset + b.size and b.offset < a.offset + a.size
                assert not (a.writes and (a.space, a.index) == (b.space, b.index) and overlap), (
                    writer,
                    other,
                )


def run(device, module, inputs, states, *, rows=ROWS, limits=None, **options):
    """The program, its outputs and the new states. All arrays have a first axis of requests."""
    target = replace(device.target, **limits or {})
    program = compile_module(module, target, batch=len(rows), slots=SLOTS, **options)
    assert_no_race(program)
    graph, rows = module.graph, list(rows)
    slabs = [np.full((SLOTS, slot_bytes(leaf.byte_size)), _FILLER, np.uint8) for leaf in graph.state]
    for leaf, slab, values in zip(graph.state, slabs, states, strict=True):
        slab[rows, : leaf.byte_size] = _bytes(values, leaf).reshape(len(rows), -1)
    contents = {(Space.STATE, leaf["index"]): slab for leaf, slab in zip(graph.state, slabs, strict=True)}
    contents[Space.SLOTS, 0] = np.int32(rows)
    for i, (node, values) in enumerate(zip(graph.inputs, inputs, strict=True)):
        contents[Space.INPUT, i] = np.resize(_bytes(values, node), program.input_sizes[i])
    for i, constant in enumerate(program.constants):
        contents[Space.CONSTANT, i] = np.frombuffer(constant.read(), np.uint8)
    for space, sizes in (Space.OUTPUT, program.output_sizes), (Space.SCRATCH, program.scratch_sizes):
        contents |= {(space, i): np.full(size, _FILLER, np.uint8) for i, size in enumerate(sizes)}

    after = _execute(device_of(device.context).device, program, contents)

    outputs = [
        after[Space.OUTPUT, i][: len(rows) * x.byte_size].view(x.dtype.numpy).reshape(-1, *x.shape)
        for i, x in enumerate(graph.outputs)
    ]
    updated = []
    for leaf in graph.state:
        slab = after[Space.STATE, leaf["index"]].reshape(SLOTS, -1)
        updated.append(slab[rows, : leaf.byte_size].view(leaf.dtype.numpy).reshape(-1, *leaf.shape))
        slab[rows, : leaf.byte_size] = _FILLER
        assert (slab == _FILLER).all(), f"{leaf} was written outside the requests' slots"
    return program, outputs, updated


def _bytes(values, node):
    return np.ascontiguousarray(values, node.dtype.numpy).reshape(-1).view(np.uint8)


def _execute(device, program, contents):
    with temporary(device) as scope:
        spans = {key: allocate_spans(scope, [Need(x.nbytes)], host=True)[0] for key, x in contents.items()}
        for key, array in contents.items():
            spans[key].mapped[:] = array.reshape(-1).view(np.uint8)
        pipelines = []
        for kernel in program.kernels:
            kinds = {(0, i): vk.VK_DESCRIPTOR_TYPE_STORAGE_BUFFER for i in range(kernel.binding_count)}
            shader = Shader(kernel.spirv, subgroup_size=kernel.subgroup_size)
            pipelines.append(create_compute_pipeline(scope, create_layout(scope, kinds), shader, None))
        launches = []
        for each in program.dispatches:
            pipeline = pipelines[each.kernel]
            bound = {
                (0, i): spans[b.space, b.index].part(b.offset, b.size) for i, b in enumerate(each.bindings)
            }
            [sets] = create_descriptor_sets(scope, [(pipeline.layout, bound)])
            launches.append(Launch(pipeline, sets, each.grid, each.barrier))
        run_once(device, lambda recorder: list(map(recorder.launch, launches)))
        return {key: span.mapped.copy() for key, span in spans.items()}
