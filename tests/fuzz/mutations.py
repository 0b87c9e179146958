"""Ways to damage a file. Most of the damage is aimed, so that it gets past the first checks."""

from dataclasses import replace

from vgfserve import pte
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


def damage_program(data, random):
    """Usually damages the tables, which few changes of bytes would leave readable, and returns those."""
    if random.randrange(4) == 0:
        return damage_bytes(data, random)
    program = pte.read_pte(memoryview(data))
    method = random.choice([each for each in program.methods if each.instructions] or program.methods)
    values, instructions = list(method.values), list(method.instructions or [pte.ControlFlow()])
    at, other = random.randrange(len(instructions)), random.randrange(len(instructions))
    target = instructions[at]
    arguments = list(getattr(target, "arguments", ()))
    outputs = method.outputs
    if not arguments or random.randrange(16) == 0:
        instructions.insert(other, instructions.pop(at))
    elif random.randrange(8) == 0:
        position = random.randrange(len(arguments))
        arguments[position : position + 1] = random.choices(range(len(values)), k=random.choice([0, 1, 1, 2]))
        instructions[at] = replace(target, arguments=tuple(arguments))
    else:
        for index in random.choices(arguments, k=random.choice([1, 1, 2])):
            values[index] = _damage_value(values[index], random)
        # Compiling only what the damage reaches takes less time.
        if isinstance(values[arguments[-1]], pte.Tensor):
            instructions, outputs = instructions[: at + 1], (arguments[-1],)
    method = replace(method, values=tuple(values), instructions=tuple(instructions), outputs=outputs)
    return replace(program, methods=(method,))


def _damage_value(value, random):
    def number(old):
        return random.choice([old + 1, old - 1, -old, random.choice(_EDGES), -random.choice(_EDGES), 2**62])

    def numbers(old, limit=2**63):
        new = list(old)
        position = random.randrange(len(new) or 1)
        changed = min(number(int(new[position]) if new else 1), limit - 1)
        new[position : position + 1] = [changed] * random.choice([0, 1, 1, 1, 1, 2])
        return tuple(new)

    match value:
        case bool():
            return not value
        case int():
            return max(min(number(value), 2**63 - 1), -(2**63))
        case float():
            return random.choice([0.0, -value, 1e-300, 1e300, float("nan"), float("inf")])
        case tuple():
            return numbers(value)
        case pte.TensorList(items):
            return pte.TensorList(tuple(random.choices([*items, None], k=random.randrange(len(items) + 2))))
        case pte.Tensor() if random.randrange(3):
            return replace(value, sizes=numbers(value.sizes, 2**31), dim_order=())
        case pte.Tensor():
            changes = {
                "scalar_type": random.randrange(16),
                "dim_order": value.dim_order[::-1],
                "address": (1, 0),
            }
            return replace(value, **dict([random.choice(list(changes.items()))]))
    return random.choice([None, 1, "text"])
