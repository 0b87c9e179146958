"""Lets one of our kernels run a piece of its grid.

vkCmdDispatchBase would need no change to the code. But then NVIDIA's driver 580 left some results unwritten.
"""

from vgfserve.spirv.enums import BuiltIn, Decoration, Op, StorageClass
from vgfserve.spirv.module import Module, assemble

FIRST_WORKGROUP_BYTES = 12


def with_first_workgroup(code: bytes) -> bytes:
    """The kernel, with three words of push constants added to its workgroup's number."""
    module = Module.parse(code)
    marked = (Decoration.BUILT_IN, BuiltIn.WORKGROUP_ID)
    [variable] = (x[0] for opcode, x in module.instructions if opcode == Op.DECORATE and x[1:] == marked)
    [(triple, loaded, _)] = (x for opcode, x in module.instructions if opcode == Op.LOAD and x[2] == variable)
    block, pointer, pushed, within, whole, first, bound = range(module.bound, module.bound + 7)
    result: list[tuple[int, tuple[int, ...]]] = []
    for opcode, operands in module.instructions:
        if opcode == Op.LOAD and operands[1] == loaded:
            result += [
                (Op.LOAD, (triple, within, variable)),
                (Op.LOAD, (block, whole, pushed)),
                (Op.COMPOSITE_EXTRACT, (triple, first, whole, 0)),
                (Op.I_ADD, (triple, loaded, first, within)),
            ]
            continue
        result.append((opcode, (*operands, pushed) if opcode == Op.ENTRY_POINT else operands))
        if opcode == Op.DECORATE and operands == (variable, *marked):
            result += [
                (Op.DECORATE, (block, Decoration.BLOCK)),
                (Op.MEMBER_DECORATE, (block, 0, Decoration.OFFSET, 0)),
            ]
        elif opcode == Op.VARIABLE and operands[1] == variable:
            result += [
                (Op.TYPE_STRUCT, (block, triple)),
                (Op.TYPE_POINTER, (pointer, StorageClass.PUSH_CONSTANT, block)),
                (Op.VARIABLE, (pointer, pushed, StorageClass.PUSH_CONSTANT)),
            ]
    return assemble(module.version, bound, result)
