"""Rewrites a shader that uses SPV_ARM_tensors into one that uses storage buffers.

Each tensor type becomes a plain struct, a *handle*: (buffer number, sizes..., strides...). Each tensor
variable becomes a private variable that holds a constant handle. Loads, copies and function calls therefore
stay as they are. A read or write computes its offset from the handle and calls an accessor, which switches on
the buffer number. Drivers inline all this and fold the constants.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from vgfserve.spirv.editor import Editor
from vgfserve.spirv.enums import Capability, Decoration, Op, StorageClass
from vgfserve.spirv.module import Instruction, SpirvError, encode_string
from vgfserve.spirv.shader import Shader, reading_shader
from vgfserve.spirv.tensor_buffers import NO_BUFFER, TensorBuffers, element_size

_CAPABILITIES = (
    Capability.TENSORS_ARM,
    Capability.STORAGE_TENSOR_ARRAY_DYNAMIC_INDEXING_ARM,
    Capability.STORAGE_TENSOR_ARRAY_NON_UNIFORM_INDEXING_ARM,
)
_OUT_OF_BOUNDS_VALUE, _NON_PRIVATE = 0x2, 0x10  # Tensor Operands
_VERSION_WITH_FULL_INTERFACE = 0x10400
_MAX_RANK = 32
_MAX_ELEMENTS_AT_ONCE = 1024


@dataclass(frozen=True)
class TensorLayout:
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    strides: tuple[int, ...] = ()  # in bytes; empty when dense


def rewrite_tensors(
    code: bytes | memoryview, entry_point: str, layouts: Mapping[tuple[int, int], TensorLayout]
) -> bytes:
    """Turn each tensor into a storage buffer at the same (set, binding), with its layout built in.

    Reading out of bounds gives zero, or the value that the shader asks for. Writing there does nothing.
    """
    with reading_shader(code, entry_point) as shader:
        if (Capability.TENSORS_ARM,) not in shader.operands_of(Op.CAPABILITY):
            return bytes(code)
        return _Rewriter(shader, layouts).run()


class _Rewriter:
    def __init__(self, shader: Shader, layouts: Mapping[tuple[int, int], TensorLayout]) -> None:
        self._shader = shader
        self._layouts = layouts
        self._used = shader.used_variables()
        self._editor = Editor(shader)
        accesses = [item for item in shader.code if item.opcode in (Op.TENSOR_READ_ARM, Op.TENSOR_WRITE_ARM)]
        is_shared = any(_tensor_operands(item)[0] & _NON_PRIVATE for item in accesses)
        self._buffers = TensorBuffers(shader, self._editor, is_shared)
        self._ranks: dict[int, int] = {}  # of tensor types
        self._pointers: set[int] = set()  # types of pointers to tensors

    def run(self) -> bytes:
        for item in self._shader.declarations:
            self._declare(*item)
        for item in self._shader.code:
            if item.opcode == Op.TENSOR_READ_ARM:
                self._read(item)
            elif item.opcode == Op.TENSOR_WRITE_ARM:
                self._write(item)
            elif item.opcode == Op.TENSOR_QUERY_SIZE_ARM:
                self._query_size(item)
            else:
                self._editor.code.append(item)
        self._buffers.define_accessors()
        return self._editor.finish([new for item in self._shader.preamble if (new := self._update(item))])

    def _update(self, item: Instruction) -> Instruction | None:
        """What becomes of an instruction of the preamble."""
        opcode, operands = item
        if opcode == Op.CAPABILITY and operands[0] in _CAPABILITIES:
            return None
        if opcode == Op.EXTENSION and operands == encode_string("SPV_ARM_tensors"):
            return None
        if opcode == Op.ENTRY_POINT and self._shader.version >= _VERSION_WITH_FULL_INTERFACE:
            return Instruction(opcode, (*operands, *self._buffers.variables.values()))
        if opcode == Op.DECORATE and operands[0] in self._buffers.variables:
            return Instruction(opcode, (self._buffers.variables[operands[0]], *operands[1:]))
        if opcode == Op.DECORATE and (value := self._shader.values.get(operands[0])):
            return None if value.operands[0] in self._pointers or value.operands[0] in self._ranks else item
        return item

    def _declare(self, opcode: int, operands: tuple[int, ...]) -> None:
        if opcode == Op.TYPE_TENSOR_ARM:
            rank = self._shader.integer(operands[2]) if len(operands) > 2 else 0
            if rank is None or rank > _MAX_RANK:
                raise SpirvError(f"a tensor's rank must be a plain constant, of at most {_MAX_RANK}")
            self._ranks[operands[0]] = rank
            opcode, operands = Op.TYPE_STRUCT, (operands[0], *[self._editor.uint] * (1 + 2 * rank))
        elif opcode in (Op.TYPE_ARRAY, Op.TYPE_RUNTIME_ARRAY) and operands[1] in self._ranks:
            raise SpirvError("the shader has an array of tensors, but a binding holds one resource")
        elif (
            opcode == Op.TYPE_POINTER
            and operands[1] == StorageClass.UNIFORM_CONSTANT
            and operands[2] in self._ranks
        ):
            self._pointers.add(operands[0])
            operands = (operands[0], StorageClass.PRIVATE, operands[2])
        elif opcode == Op.VARIABLE and operands[0] in self._pointers:
            handle = [self._handle(operands[1])] if operands[1] in self._used else []
            operands = (*operands[:2], StorageClass.PRIVATE, *handle)
        self._editor.keep(Instruction(opcode, operands))

    def _handle(self, variable: int) -> int:
        decorations = self._shader.decorations[variable]
        slot = decorations[Decoration.DESCRIPTOR_SET][0], decorations[Decoration.BINDING][0]
        tensor = f"the shader's tensor at set {slot[0]}, binding {slot[1]}"
        if slot not in self._layouts:
            raise SpirvError(f"{tensor} has no tensor resource bound to it")
        layout = self._layouts[slot]
        kind, element, *_ = self._shader.pointee(variable).operands
        shape, size = layout.shape or (1,), element_size(self._shader.types[element])
        if (self._ranks[kind], size) != (len(shape), layout.dtype.itemsize):
            raise SpirvError(
                f"{tensor} has rank {self._ranks[kind]} and {size}-byte elements, "
                f"but its resource is {layout.dtype} {list(layout.shape)}"
            )
        if any(stride % size for stride in layout.strides):
            raise SpirvError(f"{tensor} has strides {list(layout.strides)}, which are not whole elements")
        strides = [stride // size for stride in layout.strides] or [
            math.prod(shape[axis + 1 :]) for axis in range(len(shape))
        ]
        last = sum((extent - 1) * stride for extent, stride in zip(shape, strides, strict=True))
        if min(shape) < 0 or max(last, *shape, *strides) >= 1 << 32:
            raise SpirvError(f"{tensor} needs a fixed shape with fewer than 2^32 elements, not {list(shape)}")
        members = (self._buffers.add(variable, element), *shape, *strides)
        return self._editor.declare(Op.CONSTANT_COMPOSITE, kind, *map(self._editor.constant, members))

    def _read(self, item: Instruction) -> None:
        kind, result, tensor, coordinates, *_ = item.operands
        editor, element = self._editor, self._shader.type_of(tensor).operands[1]
        mask, *extras = _tensor_operands(item)
        fallback = extras[0] if mask & _OUT_OF_BOUNDS_VALUE else editor.declare(Op.CONSTANT_NULL, element)
        values = [
            editor.emit(Op.FUNCTION_CALL, element, self._buffers.loader(element), *place, fallback)
            for place in self._locate(tensor, coordinates, self._count(kind, element))
        ]
        opcode = Op.COPY_OBJECT if kind == element else Op.COMPOSITE_CONSTRUCT
        editor.statement(opcode, kind, result, *values)

    def _write(self, item: Instruction) -> None:
        tensor, coordinates, source, *_ = item.operands
        editor, element = self._editor, self._shader.type_of(tensor).operands[1]
        kind = self._shader.type_of(source).operands[0]
        for index, place in enumerate(self._locate(tensor, coordinates, self._count(kind, element))):
            value = source if kind == element else editor.emit(Op.COMPOSITE_EXTRACT, element, source, index)
            editor.emit(
                Op.FUNCTION_CALL, editor.type(Op.TYPE_VOID), self._buffers.storer(element), *place, value
            )

    def _query_size(self, item: Instruction) -> None:
        kind, result, tensor, dimension = item.operands
        editor = self._editor
        wanted, size = self._to_uint(dimension, self._shader.type_of(dimension)), editor.constant(0)
        for axis in range(self._rank(tensor)):  # the dimension may be a specialisation constant
            is_wanted = editor.test(Op.I_EQUAL, wanted, editor.constant(axis))
            size = editor.compute(
                Op.SELECT, is_wanted, editor.compute(Op.COMPOSITE_EXTRACT, tensor, 1 + axis), size
            )
        is_word = self._shader.types[kind].operands[1] == 32
        opcode = Op.COPY_OBJECT if kind == editor.uint else Op.BITCAST if is_word else Op.S_CONVERT
        editor.statement(opcode, kind, result, size)

    def _rank(self, tensor: int) -> int:
        return self._ranks[self._shader.type_of(tensor).operands[0]]

    def _count(self, kind: int, element: int) -> int:
        """Elements in a value that is read or written."""
        if kind == element:
            return 1
        opcode, operands = self._shader.values[self._shader.types[kind].operands[2]]
        if opcode != Op.CONSTANT or not 0 < operands[2] <= _MAX_ELEMENTS_AT_ONCE:
            raise SpirvError(f"a tensor access must have a fixed length, of at most {_MAX_ELEMENTS_AT_ONCE}")
        return operands[2]

    def _locate(self, tensor: int, coordinates: int, count: int) -> list[tuple[int, int]]:
        """Buffer number and offset of consecutive elements. One that is out of bounds gets NO_BUFFER."""
        editor, rank = self._editor, self._rank(tensor)
        handle = [editor.compute(Op.COMPOSITE_EXTRACT, tensor, member) for member in range(1 + 2 * rank)]
        kind = self._shader.types[self._shader.type_of(coordinates).operands[1]]
        *outer, innermost = (
            self._to_uint(editor.emit(Op.COMPOSITE_EXTRACT, kind.operands[0], coordinates, axis), kind)
            for axis in range(rank)
        )

        def step(place: tuple[int, int], axis: int, index: int) -> tuple[int, int]:
            is_inside = editor.test(Op.U_LESS_THAN, index, handle[1 + axis])
            distance = editor.compute(Op.I_MUL, index, handle[1 + rank + axis])
            buffer = editor.compute(Op.SELECT, is_inside, place[0], editor.constant(NO_BUFFER))
            return buffer, editor.compute(Op.I_ADD, place[1], distance)

        row = handle[0], editor.constant(0)
        for axis, index in enumerate(outer):
            row = step(row, axis, index)
        indices = [editor.compute(Op.I_ADD, innermost, editor.constant(index)) for index in range(count)]
        return [step(row, rank - 1, index) for index in indices]

    def _to_uint(self, value: int, kind: Instruction) -> int:
        """Any integer as 32 bits. One that is negative or does not fit stays out of bounds."""
        editor = self._editor
        key, width, is_signed = kind.operands
        if width == 32:
            return editor.compute(Op.BITCAST, value) if is_signed else value
        word = editor.compute(Op.S_CONVERT if is_signed else Op.U_CONVERT, value)
        if width < 32:
            return word
        fits = editor.test(Op.I_EQUAL, editor.emit(Op.S_CONVERT, key, word), value)
        return editor.compute(Op.SELECT, fits, word, editor.constant(1 << 31))


def _tensor_operands(access: Instruction) -> tuple[int, ...]:
    """The mask of a read or write, and the operands that it announces."""
    return access.operands[4 if access.opcode == Op.TENSOR_READ_ARM else 3 :] or (0,)
