"""A SPIR-V module as a flat list of instructions, and back."""

import struct
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

MAGIC = 0x07230203
_HEADER_WORDS = 5


class SpirvError(ValueError):
    """The bytes are not a well-formed SPIR-V module."""


class Instruction(NamedTuple):
    opcode: int
    operands: tuple[int, ...]


@dataclass
class Module:
    version: int
    bound: int  # every id is below this
    instructions: list[Instruction]

    @classmethod
    def parse(cls, code: bytes | memoryview) -> "Module":
        """Split a module into instructions. Their operands are not checked."""
        code = memoryview(code).cast("B")
        if len(code) % 4 or len(code) < 4 * _HEADER_WORDS:
            raise SpirvError(f"not a SPIR-V module: {len(code)} bytes are not a header and whole words")
        words = struct.unpack(f"<{len(code) // 4}I", code)
        if words[0] != MAGIC:
            raise SpirvError(f"not a SPIR-V module: it starts with {words[0]:#010x}")
        instructions = []
        position = _HEADER_WORDS
        while position < len(words):
            length = words[position] >> 16
            if length == 0 or position + length > len(words):
                raise SpirvError(f"the SPIR-V instruction at word {position} is cut short")
            instructions.append(
                Instruction(words[position] & 0xFFFF, words[position + 1 : position + length])
            )
            position += length
        return cls(words[1], words[3], instructions)

    def serialize(self) -> bytes:
        return assemble(self.version, self.bound, self.instructions)


def assemble(version: int, bound: int, instructions: Iterable[tuple[int, Sequence[int]]]) -> bytes:
    words = [MAGIC, version, 0, bound, 0]
    for opcode, operands in instructions:
        words.append((len(operands) + 1) << 16 | opcode)
        words.extend(operands)
    return struct.pack(f"<{len(words)}I", *words)


def encode_string(text: str) -> tuple[int, ...]:
    data = text.encode()
    count = len(data) // 4 + 1
    return struct.unpack(f"<{count}I", data.ljust(4 * count, b"\0"))


def decode_string(operands: Sequence[int]) -> tuple[str, Sequence[int]]:
    """The string that the operands start with, and the operands after it."""
    data, terminator, _ = struct.pack(f"<{len(operands)}I", *operands).partition(b"\0")
    if not terminator:
        raise SpirvError("a SPIR-V string has no end")
    return data.decode(errors="replace"), operands[len(data) // 4 + 1 :]
