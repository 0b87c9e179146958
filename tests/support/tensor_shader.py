"""A shader with tensors, assembled here because many systems' glslang is too old to compile one."""

from vgfserve.spirv.enums import Capability, Decoration, ExecutionMode, Op, StorageClass
from vgfserve.spirv.module import assemble, encode_string

_OUT_OF_BOUNDS_VALUE = 2


def shifting_shader():
    """y[0:3] = x[size(x) - 1 : size(x) + 2], with 7 for what is past the end. Both are uint32."""
    (main, x, y, void, signature, uint, zero, one, three, seven, tensor, pointer, index, triple, origin) = (
        range(1, 16)
    )
    label, source, target, size, last, place, values, bound = range(16, 24)
    instructions = [
        (Op.CAPABILITY, Capability.SHADER),
        (Op.CAPABILITY, Capability.TENSORS_ARM),
        (Op.EXTENSION, *encode_string("SPV_ARM_tensors")),
        (Op.MEMORY_MODEL, 0, 1),
        (Op.ENTRY_POINT, 5, main, *encode_string("main")),
        (Op.EXECUTION_MODE, main, ExecutionMode.LOCAL_SIZE, 1, 1, 1),
        (Op.DECORATE, x, Decoration.DESCRIPTOR_SET, 0),
        (Op.DECORATE, x, Decoration.BINDING, 0),
        (Op.DECORATE, x, Decoration.NON_WRITABLE),
        (Op.DECORATE, y, Decoration.DESCRIPTOR_SET, 0),
        (Op.DECORATE, y, Decoration.BINDING, 1),
        (Op.TYPE_VOID, void),
        (Op.TYPE_FUNCTION, signature, void),
        (Op.TYPE_INT, uint, 32, 0),
        *((Op.CONSTANT, uint, key, value) for key, value in ((zero, 0), (one, 1), (three, 3), (seven, 7))),
        (Op.TYPE_TENSOR_ARM, tensor, uint, one),
        (Op.TYPE_POINTER, pointer, StorageClass.UNIFORM_CONSTANT, tensor),
        (Op.TYPE_ARRAY, index, uint, one),
        (Op.TYPE_ARRAY, triple, uint, three),
        (Op.CONSTANT_COMPOSITE, index, origin, zero),
        (Op.VARIABLE, pointer, x, StorageClass.UNIFORM_CONSTANT),
        (Op.VARIABLE, pointer, y, StorageClass.UNIFORM_CONSTANT),
        (Op.FUNCTION, void, main, 0, signature),
        (Op.LABEL, label),
        (Op.LOAD, tensor, source, x),
        (Op.LOAD, tensor, target, y),
        (Op.TENSOR_QUERY_SIZE_ARM, uint, size, source, zero),
        (Op.I_SUB, uint, last, size, one),
        (Op.COMPOSITE_CONSTRUCT, index, place, last),
        (Op.TENSOR_READ_ARM, triple, values, source, place, _OUT_OF_BOUNDS_VALUE, seven),
        (Op.TENSOR_WRITE_ARM, target, origin, values),
        (Op.RETURN,),
        (Op.FUNCTION_END,),
    ]
    return assemble(0x10000, bound, [(opcode, operands) for opcode, *operands in instructions])
