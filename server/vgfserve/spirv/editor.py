"""Builds a changed copy of an existing shader."""

from vgfserve.spirv.enums import Capability, Op
from vgfserve.spirv.module import Instruction, SpirvError, assemble, encode_string
from vgfserve.spirv.shader import TYPE_OPCODES, Shader

_MAX_NEW_IDS = 500_000
_AGGREGATES = (Op.TYPE_ARRAY, Op.TYPE_RUNTIME_ARRAY, Op.TYPE_STRUCT)


class Editor:
    """Collects kept and new instructions in order. Types are shared, since most may be declared only once."""

    def __init__(self, shader: Shader) -> None:
        self.code: list[Instruction] = []
        self._shader = shader
        self._bound = shader.bound
        self._declarations: list[Instruction] = []
        self._decorations: list[Instruction] = []
        self._capabilities: set[Instruction] = set()
        self._extensions: set[Instruction] = set()
        self._declared_types: set[int] = set()
        self._constants: dict[int, int] = {}
        self._types = {
            (opcode, operands[1:]): operands[0]
            for opcode, operands in shader.types.values()
            if opcode not in _AGGREGATES
        }
        self.uint = self.type(Op.TYPE_INT, 32, 0)

    def new_id(self) -> int:
        if self._bound - self._shader.bound >= _MAX_NEW_IDS:
            raise SpirvError(f"the shader is too large to rewrite: it would grow by {_MAX_NEW_IDS:,} values")
        self._bound += 1
        return self._bound - 1

    def require(self, extension: str, capability: Capability | None = None) -> None:
        self._extensions.add(Instruction(Op.EXTENSION, encode_string(extension)))
        if capability is not None:
            self._capabilities.add(Instruction(Op.CAPABILITY, (capability,)))

    def decorate(self, opcode: Op, *operands: int) -> None:
        self._decorations.append(Instruction(opcode, operands))

    def keep(self, declaration: Instruction) -> None:
        """Append a declaration, unless it is a type that was needed earlier and so is there already."""
        if declaration.opcode in TYPE_OPCODES:
            if declaration.operands[0] in self._declared_types:
                return
            self._declared_types.add(declaration.operands[0])
        self._declarations.append(declaration)

    def type(self, opcode: Op, *operands: int) -> int:
        if (opcode, operands) not in self._types:
            self._types[opcode, operands] = self.new_id()
        self.keep(Instruction(opcode, (self._types[opcode, operands], *operands)))
        return self._types[opcode, operands]

    def declare(self, opcode: Op, kind: int, *operands: int) -> int:
        """A global constant or variable."""
        result = self.new_id()
        self.keep(Instruction(opcode, (kind, result, *operands)))
        return result

    def constant(self, value: int) -> int:
        if value not in self._constants:
            self._constants[value] = self.declare(Op.CONSTANT, self.uint, value)
        return self._constants[value]

    def statement(self, opcode: Op, *operands: int) -> None:
        self.code.append(Instruction(opcode, operands))

    def emit(self, opcode: Op, kind: int, *operands: int) -> int:
        result = self.new_id()
        self.statement(opcode, kind, result, *operands)
        return result

    def compute(self, opcode: Op, *operands: int) -> int:
        return self.emit(opcode, self.uint, *operands)

    def test(self, opcode: Op, *operands: int) -> int:
        return self.emit(opcode, self.type(Op.TYPE_BOOL), *operands)

    def finish(self, preamble: list[Instruction]) -> bytes:
        capabilities = [item for item in preamble if item.opcode == Op.CAPABILITY]
        instructions = [
            *sorted({*capabilities, *self._capabilities}),
            *sorted(self._extensions.difference(preamble)),
            *(item for item in preamble if item.opcode != Op.CAPABILITY),
            *self._decorations,
            *self._declarations,
            *self.code,
        ]
        return assemble(self._shader.version, self._bound, instructions)
