"""Ways to damage a file. Most of the damage is aimed, so that it gets past the first checks."""

from vgfserve.spirv.module import Instruction, Module

_EDGES = [
    0,
    1,
    2,
    3,
    4,
    5,
    7,
    8,
    16,
    32,
    64,
    255,
    256,
    0xFFFF,
    1 << 16,
    1 << 24,
    2**31 - 1,
    2**31,
    2**32 - 4,
    2**32 - 1,
]


def damage_bytes(data, random):
    data = bytearray(data)
    for _ in range(random.choice([1, 1, 1, 2, 3, 8])):
        at, other = random.randrange(len(data)), random.randrange(len(data))
        word = slice(at & ~3, (at & ~3) + 4)
        match random.randrange(16):
            case 0:
                del data[at + 1 :]
            case 1:
                data[at:at] = random.randbytes(random.randrange(1, 9))
            case 2 | 3:
                data[word] = data[other & ~3 :][:4]
            case 4 | 5 | 6:
                data[word] = random.choice(_EDGES).to_bytes(4, "little")
            case 7 | 8 | 9:  # moves an offset to a neighbouring object
                moved = int.from_bytes(data[word], "little") + 4 * random.randint(-16, 16)
                data[word] = (moved % 2**32).to_bytes(4, "little")
            case 10 | 11:
                data[at] = random.randrange(256)
            case _:
                data[at] ^= 1 << random.randrange(8)
    return bytes(data)


def damage_spirv(code, random):
    if random.randrange(8) == 0:
        return damage_bytes(code, random)
    module = Module.parse(code)
    instructions = module.instructions
    for _ in range(random.choice([1, 1, 1, 2, 3])):
        at, other = random.randrange(len(instructions)), random.choice(instructions)
        opcode, operands = instructions[at].opcode, list(instructions[at].operands)
        position = random.randrange(len(operands) or 1)
        operand = slice(position, position + 1)
        match random.randrange(16):
            case 0:
                opcode, operands = other
            case 1:
                opcode = other.opcode
            case 2:
                del operands[position:]
            case 3:
                operands.insert(position, random.randrange(module.bound))
            case 4:
                instructions.insert(random.randrange(len(instructions)), instructions.pop(at))
                continue
            case 5 | 6 | 7:  # the value of a constant is last
                operands[-1:] = [random.choice(_EDGES)]
            case 8 | 9:
                operands[operand] = [random.choice(_EDGES)]
            case 10 | 11:
                operands[operand] = [(value + random.choice([-1, 1])) % 2**32 for value in operands[operand]]
            case _:
                operands[operand] = [random.randrange(module.bound)]
        instructions[at] = Instruction(opcode, tuple(operands))
    return module.serialize()
