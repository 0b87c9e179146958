"""Gives specialisation constants their values, and makes plain constants of them.

A driver could do this, but then the checks of workgroup sizes, the rewriting of tensors and the graph
compiler would all see only the defaults. And here a value can be held against its declared type.
"""

import operator
import struct
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from vgfserve.spirv.enums import Op
from vgfserve.spirv.module import Instruction, Module, SpirvError

Scalar: TypeAlias = "bool | int | float | np.bool_ | np.integer[Any] | np.floating[Any]"

_SPEC_ID = (1,)  # a decoration
_SPEC_CONSTANT_TRUE, _SPEC_CONSTANT_FALSE, _SPEC_CONSTANT_OP, _SPEC_CONSTANT_REPLICATE = 48, 49, 52, 4462
_PLAIN: dict[int, Op] = {
    _SPEC_CONSTANT_TRUE: Op.CONSTANT_TRUE,
    _SPEC_CONSTANT_FALSE: Op.CONSTANT_FALSE,
    Op.SPEC_CONSTANT: Op.CONSTANT,
}
_FLOAT_CODES: dict[tuple[int, ...], str] = {(16,): "<e2x", (32,): "<f", (64,): "<d"}


def specialize(code: bytes | memoryview, values: Mapping[int, Scalar]) -> bytes:
    """`values` are by constant id. The other constants keep their defaults."""
    module = Module.parse(code)
    ids = {item.operands[0]: item.operands[2] for item in module.instructions if _is_label(item)}
    if unknown := [constant for constant in values if constant not in ids.values()]:
        known = sorted(ids.values())[:16] or "none"
        raise SpirvError(f"there is no specialisation constant {unknown[0]!r}; the module has {known}")
    if not ids:
        return bytes(code)
    types: dict[int, Instruction] = {}
    computed: set[int] = set()  # these stay for the driver to work out
    instructions = []
    try:
        for opcode, operands in module.instructions:
            if opcode in (Op.TYPE_BOOL, Op.TYPE_INT, Op.TYPE_FLOAT):
                types[operands[0]] = Instruction(opcode, operands)
            elif opcode in _PLAIN and (constant := ids.get(operands[1], -1)) in values:
                opcode, literal = _encode(constant, values[constant], types[operands[0]])
                operands = (*operands[:2], *literal)
            elif opcode in _PLAIN:
                opcode = _PLAIN[opcode]
            elif opcode == Op.SPEC_CONSTANT_COMPOSITE and computed.isdisjoint(operands[2:]):
                opcode = Op.CONSTANT_COMPOSITE
            elif opcode in (Op.SPEC_CONSTANT_COMPOSITE, _SPEC_CONSTANT_OP, _SPEC_CONSTANT_REPLICATE):
                computed.add(operands[1])
            instructions.append(Instruction(opcode, operands))
    except LookupError as error:
        raise SpirvError("the module is malformed: a constant or its type is incomplete") from error
    module.instructions = [item for item in instructions if not _is_label(item)]
    return module.serialize()


def _is_label(item: Instruction) -> bool:
    return item.opcode == Op.DECORATE and item.operands[1:-1] == _SPEC_ID


def _encode(constant: int, value: Scalar, kind: Instruction) -> tuple[Op, tuple[int, ...]]:
    """The opcode and the literal words of a constant of this type."""

    def misfit(name: str) -> SpirvError:
        return SpirvError(f"specialisation constant {constant} is {name}, which cannot hold {value!r}")

    if kind.opcode == Op.TYPE_BOOL:
        if value not in (0, 1):
            raise misfit("a bool")
        return Op.CONSTANT_TRUE if value else Op.CONSTANT_FALSE, ()
    width = kind.operands[1]
    try:
        if kind.opcode == Op.TYPE_FLOAT:
            data = struct.pack(_FLOAT_CODES[kind.operands[1:]], value)
        else:
            number = operator.index(value)  # type: ignore[arg-type]
            # Signedness 0 may mean "no signedness", as in graphs, so it takes negative numbers too.
            is_signed = bool(kind.operands[2])
            data = number.to_bytes(min(width, 64) // 8, "little", signed=is_signed or number < 0)
            data = data.ljust(4, b"\xff" if is_signed and number < 0 else b"\0")
        return Op.CONSTANT, struct.unpack(f"<{len(data) // 4}I", data)
    except (KeyError, OverflowError, TypeError, struct.error):
        raise misfit(f"a {width}-bit {'float' if kind.opcode == Op.TYPE_FLOAT else 'integer'}") from None
