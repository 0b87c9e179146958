"""How much work a kernel does, so that the runtime can keep each submit short.

It is counted in the emitted code, so it holds for every kernel family and schedule. It errs high: every
branch is taken, and every access is of the widest kind. The unit is one instruction of one thread.
"""

import math
from typing import NamedTuple

from vgfserve.compiler.program import Kernel
from vgfserve.compiler.target import WIDEST_ACCESS
from vgfserve.spirv.enums import ExecutionMode, Op, Scope, StorageClass
from vgfserve.spirv.module import Instruction, Module

_ACCESS = 32  # a load or store that a cache serves
_BYTE = 16  # that must come from memory
_MATRIX_PRODUCTS = 8  # multiply-adds that matrix units do in the time of one instruction
_HALVES_IN_AN_ACCESS = WIDEST_ACCESS // 2
_FEWEST_THREADS = 64  # a smaller workgroup leaves lanes idle, and ends no sooner
_LOOP_MARKS = frozenset({Op.LOOP_MERGE, Op.S_LESS_THAN, Op.LABEL})


class Counts(NamedTuple):
    """What one workgroup executes."""

    instructions: float
    accesses: float  # to buffers

    def work(self, bound_bytes: int, workgroups: int) -> int:
        """Of one workgroup. Its share of the bound bytes comes from memory, if it can reach that many."""
        fetched = min(bound_bytes / workgroups, self.accesses * WIDEST_ACCESS)
        return math.ceil(self.instructions + self.accesses * _ACCESS + fetched * _BYTE)


def count(kernel: Kernel) -> Counts:
    code = _Code(kernel)
    instructions, accesses = code.count(code.main)
    threads = max(code.threads, _FEWEST_THREADS)
    return Counts(instructions * threads, accesses * threads)


class _Code:
    """A shader as `spirv.builder` writes one."""

    def __init__(self, kernel: Kernel) -> None:
        self._subgroup_size = kernel.subgroup_size
        self._constants: dict[int, int] = {}
        self._buffer_pointers: set[int] = set()  # types
        self._elements: dict[int, float] = {}  # what one thread holds of each vector or matrix type
        self._columns: dict[int, int] = {}  # of each matrix type
        self._functions: dict[int, list[Instruction]] = {}
        instructions = Module.parse(kernel.spirv).instructions
        opcodes = [each.opcode for each in instructions]
        start = opcodes.index(Op.FUNCTION)
        for each in instructions[:start]:
            if each.opcode != Op.DECORATE:  # which most are
                self._declare(each)
        while start < len(instructions):
            end = opcodes.index(Op.FUNCTION_END, start) + 1
            self._functions[instructions[start].operands[1]] = instructions[start:end]
            start = end

    def _declare(self, instruction: Instruction) -> None:
        match instruction:
            case Op.CONSTANT, (_, id, number):
                self._constants[id] = number
            case Op.ENTRY_POINT, (_, id, *_):
                self.main = id
            case Op.EXECUTION_MODE, (_, ExecutionMode.LOCAL_SIZE, threads, *_):
                self.threads = threads
            case Op.TYPE_POINTER, (id, StorageClass.STORAGE_BUFFER, _):
                self._buffer_pointers.add(id)
            case Op.TYPE_VECTOR, (id, _, length):
                self._elements[id] = length
            case Op.TYPE_COOPERATIVE_MATRIX_KHR, (id, _, *sizes):
                scope, rows, columns, _ = (self._constants[each] for each in sizes)
                holders = self._subgroup_size if scope == Scope.SUBGROUP else self.threads
                self._elements[id], self._columns[id] = rows * columns / (holders or 1), columns

    def count(self, function: int) -> tuple[float, float]:
        """The instructions and accesses of one thread. A vector or matrix costs one for each element."""
        instructions = accesses = 0.0
        loops: list[tuple[int, float, float]] = []  # the label after each open one, and the counts before it
        depths: dict[int, int] = {}  # the columns of each matrix
        compared = 0
        for opcode, operands in self._functions[function]:
            first = operands[0] if operands else 0  # the result's type, if there is a result
            elements = self._elements.get(first, 1)
            instructions += elements
            if first in self._buffer_pointers:
                accesses += 1
            elif first in self._columns:
                depths[operands[1]] = self._columns[first]
                if opcode == Op.COOPERATIVE_MATRIX_MUL_ADD_KHR:
                    instructions += elements * depths[operands[2]] / _MATRIX_PRODUCTS
                elif opcode == Op.COOPERATIVE_MATRIX_PER_ELEMENT_OP_NV:
                    inner_instructions, inner_accesses = self.count(operands[3])
                    instructions += elements * inner_instructions
                    accesses += elements * inner_accesses
                elif opcode == Op.COOPERATIVE_MATRIX_LOAD_TENSOR_NV:
                    accesses += elements / _HALVES_IN_AN_ACCESS
            elif opcode in _LOOP_MARKS:
                if opcode == Op.LOOP_MERGE:
                    loops.append((first, instructions, accesses))
                    instructions = accesses = 0
                elif opcode == Op.S_LESS_THAN:
                    compared = operands[-1]
                elif loops and first == loops[-1][0]:
                    _, instructions_before, accesses_before = loops.pop()
                    iterations = self._constants[compared]  # a loop ends by comparing its counter with this
                    instructions = instructions_before + instructions * iterations
                    accesses = accesses_before + accesses * iterations
        return instructions, accesses
