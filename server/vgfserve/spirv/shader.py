"""Looks things up in a compute shader that nobody has validated."""

import struct
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

from vgfserve.spirv.enums import Op
from vgfserve.spirv.module import Instruction, Module, SpirvError, decode_string
from vgfserve.tracebacks import detached

_GL_COMPUTE = 5
_MAX_BOUND = 0x400000  # the specification's limit
TYPE_OPCODES = {
    *range(Op.TYPE_VOID, Op.TYPE_FUNCTION + 1),
    Op.TYPE_TENSOR_ARM,
    Op.TYPE_COOPERATIVE_MATRIX_KHR,
}
# Instructions that have literals, and those of their operands that could be variables. In any other
# instruction, a number that equals a variable's id counts as a use, so an unknown one hides nothing.
_POSSIBLE_VARIABLES: dict[int, slice] = {
    Op.LOAD: slice(2, 3),
    Op.STORE: slice(0, 2),
    Op.EXT_INST: slice(4, None),
    Op.VARIABLE: slice(3, None),
    **dict.fromkeys(
        (
            *(Op.LINE, Op.FUNCTION, Op.SWITCH, Op.LOOP_MERGE, Op.SELECTION_MERGE),
            *(Op.COMPOSITE_EXTRACT, Op.COMPOSITE_INSERT, Op.VECTOR_SHUFFLE),
        ),
        slice(0),
    ),
}

Decorations = dict[int, tuple[int, ...]]


class Shader:
    """A module in its three parts, indexed by id, and one of its entry points."""

    def __init__(self, module: Module, entry_point: str) -> None:
        if module.bound > _MAX_BOUND:
            raise SpirvError(f"the SPIR-V module has more than {_MAX_BOUND:,} ids")
        opcodes = [opcode for opcode, _ in module.instructions]
        if Op.FUNCTION not in opcodes:
            raise SpirvError("the SPIR-V module is not a shader: it has no function")
        first_function = opcodes.index(Op.FUNCTION)
        first_type = min(
            opcodes.index(kind) for kind in {*TYPE_OPCODES, Op.TYPE_FORWARD_POINTER} & {*opcodes}
        )
        self.version, self.bound = module.version, module.bound
        self.preamble = module.instructions[:first_type]  # capabilities to decorations
        self.declarations = module.instructions[first_type:first_function]
        self.code = module.instructions[first_function:]

        self.types = {item.operands[0]: item for item in self.declarations if item.opcode in TYPE_OPCODES}
        self.values = {
            item.operands[1]: item
            for item in (*self.declarations, *self.code)
            if item.opcode not in TYPE_OPCODES and len(item.operands) > 1 and item.operands[0] in self.types
        }
        self.decorations: dict[int, Decorations] = defaultdict(dict)
        self.member_decorations: dict[tuple[int, int], Decorations] = defaultdict(dict)
        for target, decoration, *values in self.operands_of(Op.DECORATE):
            self.decorations[target][decoration] = tuple(values)
        for target, member, decoration, *values in self.operands_of(Op.MEMBER_DECORATE):
            self.member_decorations[target, member][decoration] = tuple(values)
        self.function = self._find_entry_point(entry_point)

    def operands_of(self, opcode: Op) -> list[tuple[int, ...]]:
        """Of each such instruction in the preamble."""
        return [item.operands for item in self.preamble if item.opcode == opcode]

    def type_of(self, value: int) -> Instruction:
        return self.types[self.values[value].operands[0]]

    def pointee(self, variable: int) -> Instruction:
        return self.types[self.type_of(variable).operands[2]]

    def integer(self, constant: int) -> int | None:
        """A constant's value, or a specialisation constant's default. None if it is computed."""
        opcode, operands = self.values[constant]
        return operands[2] if opcode in (Op.CONSTANT, Op.SPEC_CONSTANT) else None

    def used_variables(self) -> dict[int, int]:
        """The storage class of each global variable that the entry point, or what it calls, mentions."""
        bodies: dict[int, list[Instruction]] = {}
        for item in self.code:
            if item.opcode == Op.FUNCTION:
                body = bodies[item.operands[1]] = []
            body.append(item)
        mentioned: set[int] = set()
        pending = [bodies.pop(self.function)]
        while pending:
            for opcode, operands in pending.pop():
                mentioned.update(operands[_POSSIBLE_VARIABLES.get(opcode, slice(None))])
                if opcode == Op.FUNCTION_CALL:
                    pending.append(bodies.pop(operands[2], []))
        return {
            operands[1]: operands[2]
            for opcode, operands in self.declarations
            if opcode == Op.VARIABLE and operands[1] in mentioned
        }

    def _find_entry_point(self, name: str) -> int:
        functions = {
            decode_string(operands[2:])[0]: operands[1]
            for operands in self.operands_of(Op.ENTRY_POINT)
            if operands[0] == _GL_COMPUTE
        }
        if name not in functions:
            raise SpirvError(f"the shader has no compute entry point {name!r}; it has {list(functions)[:8]}")
        return functions[name]


@contextmanager
def reading_shader(code: bytes | memoryview, entry_point: str) -> Iterator[Shader]:
    """Within the block, a missing operand or an undefined id becomes a SpirvError."""
    try:
        yield Shader(Module.parse(code), entry_point)
    except SpirvError:
        raise
    except (LookupError, ValueError, struct.error) as error:
        raise SpirvError(
            "the shader is malformed: an operand is missing, undefined or out of range"
        ) from detached(error)
