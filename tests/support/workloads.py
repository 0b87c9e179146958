"""Small workloads. Their SPIR-V is assembled here, so they run on hosts with no converter or glslang."""

from itertools import count

import numpy as np

from vgfserve.runtime import ModuleImplementation, ResourceKind, Workload
from vgfserve.spirv.builder import Builder
from vgfserve.spirv.enums import BuiltIn, Capability, Decoration, Op, StorageClass
from vgfserve.spirv.module import assemble, encode_string
from vgfserve.spirv.values import INT
from vgfserve.vgf import DescriptorType, Language, VgfBuilder

TENSOR = {"descriptor_type": DescriptorType.TENSOR_ARM}
ADD, SUB = 14, 29  # in TOSA.001000.1
WORKGROUP = 4
_GRAPH_CAPABILITY = 4191


def graph_code(shape, operator=ADD):
    """int32 binding 1 = operator(binding 0, graph constant 0). If the shape has a -1, binding 0 twice."""
    ids = count(16)
    sizes = [next(ids) for _ in shape]
    tosa, uint, zero, rank, array, extent, tensor, pointer, x, y, kind, weights, graph, a, b = range(1, 16)
    dynamic = -1 in shape
    shaped = [
        *((Op.CONSTANT, uint, key, size) for key, size in zip(sizes, shape, strict=True)),
        (Op.TYPE_ARRAY, array, uint, rank),
        (Op.CONSTANT_COMPOSITE, array, extent, *sizes),
        (Op.TYPE_TENSOR_ARM, tensor, uint, rank, extent),
        (Op.GRAPH_CONSTANT_ARM, tensor, weights, 0),
    ]
    capabilities = (
        Capability.SHADER,
        Capability.TENSORS_ARM,
        _GRAPH_CAPABILITY,
        Capability.VULKAN_MEMORY_MODEL,
    )
    instructions = [
        *((Op.CAPABILITY, capability) for capability in capabilities),
        *((Op.EXTENSION, *encode_string(name)) for name in ("SPV_ARM_tensors", "SPV_ARM_graph")),
        (Op.EXT_INST_IMPORT, tosa, *encode_string("TOSA.001000.1")),
        (Op.MEMORY_MODEL, 0, 3),
        *((Op.DECORATE, variable, Decoration.DESCRIPTOR_SET, 0) for variable in (x, y)),
        *((Op.DECORATE, variable, Decoration.BINDING, at) for at, variable in enumerate((x, y))),
        (Op.TYPE_INT, uint, 32, 0),
        (Op.CONSTANT, uint, zero, 0),
        (Op.CONSTANT, uint, rank, len(shape)),
        *([(Op.TYPE_TENSOR_ARM, tensor, uint, rank)] if dynamic else shaped),
        (Op.TYPE_POINTER, pointer, StorageClass.UNIFORM_CONSTANT, tensor),
        *((Op.VARIABLE, pointer, variable, StorageClass.UNIFORM_CONSTANT) for variable in (x, y)),
        (Op.TYPE_GRAPH_ARM, kind, 1, tensor, tensor),
        (Op.GRAPH_ENTRY_POINT_ARM, graph, *encode_string("main"), x, y),
        (Op.GRAPH_ARM, kind, graph),
        (Op.GRAPH_INPUT_ARM, tensor, a, zero),
        (Op.EXT_INST, tensor, b, tosa, operator, a, a if dynamic else weights),
        (Op.GRAPH_SET_OUTPUT_ARM, b, zero),
        (Op.GRAPH_END_ARM,),
    ]
    return assemble(0x10500, next(ids), [(opcode, operands) for opcode, *operands in instructions])


def reversing_code(size, factor=1):
    """int32 binding 1 = factor * binding 0[::-1], so each workgroup needs what a distant one wrote."""
    builder = Builder(WORKGROUP)
    source, target = (builder.buffer(at, INT, 4, read_only=at == 0) for at in range(2))
    group, local = (
        builder.built_in(each, 3)[0] for each in (BuiltIn.WORKGROUP_ID, BuiltIn.LOCAL_INVOCATION_ID)
    )
    index = group * WORKGROUP + local
    target[index] = source[size - 1 - index] * factor
    return builder.finish()


def spirv(code):
    return ModuleImplementation(Language.SPIRV, code)


def add_graph(builder, name, source, target, addend, operator=ADD):
    """A segment that makes `target` from `source` and a constant."""
    addend = np.int32(addend)
    constants = {0: builder.constant(addend)}
    builder.graph(
        name, graph_code(addend.shape, operator), inputs=[source], outputs=[target], constants=constants
    )


def add_reversal(builder, source, target, size, *, placeholder=False):
    code = None if placeholder else reversing_code(size)
    builder.shader("reverse", code, inputs=[source], outputs=[target], dispatch=[size // WORKGROUP])


def load(builder):
    return Workload.from_vgf(builder.to_bytes())


def adder_builder(addend=(10, 20, 30, 40), x=None, y=None):
    """y = x + addend, as a graph. `x` and `y` are more options for those tensors."""
    builder, shape = VgfBuilder(), np.shape(addend)
    source = builder.input("x", np.int32, shape, **TENSOR, **(x or {}))
    add_graph(builder, "add", source, builder.output("y", np.int32, shape, **TENSOR, **(y or {})), addend)
    return builder


def adder(*arguments, **options):
    return load(adder_builder(*arguments, **options))


def doubler():
    """y = x + x, as a graph over int32[-1]."""
    builder = VgfBuilder()
    x, y = builder.input("x", np.int32, [-1], **TENSOR), builder.output("y", np.int32, [-1], **TENSOR)
    builder.graph("double", graph_code([-1]), inputs=[x], outputs=[y])
    return load(builder)


def reverser(size=4, *, placeholder=False):
    """y = x[::-1], as a shader over buffers."""
    builder = VgfBuilder()
    x, y = builder.input("x", np.int32, [size]), builder.output("y", np.int32, [size])
    add_reversal(builder, x, y, size, placeholder=placeholder)
    return load(builder)


def sandwich(size=4):
    """Graph, shader, graph, joined by tensors that alias buffers. `sandwich_answer` is what it computes."""
    builder = VgfBuilder()
    x, y = builder.input("x", np.int32, [size], **TENSOR), builder.output("y", np.int32, [size], **TENSOR)
    tensors = [builder.intermediate(np.int32, [size], alias_group=group, **TENSOR) for group in range(2)]
    buffers = [builder.intermediate(np.int32, [size], alias_group=group) for group in range(2)]
    add_graph(builder, "first", x, tensors[0], np.arange(size))
    add_reversal(builder, *buffers, size)
    add_graph(builder, "last", tensors[1], y, np.full(size, 7), SUB)
    return load(builder)


def sandwich_answer(x):
    return (x + np.arange(x.shape[-1]))[..., ::-1] - 7


def bind_all(session, bindings=None):
    """A binding set with a new allocation for each resource, and those allocations by name."""
    context, bindings, allocations = session.context, bindings or session.create_binding_set(), {}
    for resource in session.workload.resources:
        if resource.kind is ResourceKind.TENSOR:
            made = context.create_tensor(resource, session.tensor_tiling(resource))
            bindings.bind_tensor(resource, made)
        elif resource.kind is ResourceKind.IMAGE:
            made = context.create_image(resource, session.image_tiling(resource))
            bindings.bind_image(resource, made)
        else:
            made = context.create_buffer(resource)
            bindings.bind_buffer(resource, made)
        allocations[resource.name] = made
    return bindings, allocations


def run_bound(session, inputs):
    """Like `session.run`, but through allocations and a prepared execution."""
    bindings, allocations = bind_all(session)
    for name, values in inputs.items():
        allocations[name].write(values)
    with session.prepare(bindings) as execution:
        execution.run()
    outputs = {resource.name: allocations[resource.name].read() for resource in session.workload.outputs}
    for allocation in allocations.values():
        allocation.close()
    return outputs
