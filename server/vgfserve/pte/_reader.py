"""Bytes to checked tables: every index that they hold is in range."""

import struct
from collections.abc import Sequence
from typing import Any, TypeVar

from vgfserve.pte._generated import pte as schema
from vgfserve.pte._tables import (
    ControlFlow,
    Delegate,
    DelegateCall,
    Instruction,
    KernelCall,
    Method,
    OtherValue,
    Program,
    Tensor,
    Value,
)
from vgfserve.pte.flatbuffer import FlatBuffer, reading, text, within

Item = TypeVar("Item")

_IDENTIFIER = b"ET12"
_EXTENDED_HEADER = struct.Struct("<8x2s6x8xQ")  # tag, and where the segments start
_SCALARS = {
    schema.Content.Integer: schema.Integer,
    schema.Content.Boolean: schema.Boolean,
    schema.Content.Real: schema.Real,
}


class PteFormatError(ValueError):
    """The bytes are not an ExecuTorch program that can be read."""


def is_pte(data: memoryview) -> bool:
    """Whether the bytes begin like a program, of this format or another."""
    return data[4:6] == _IDENTIFIER[:2] and bytes(data[6:8]).isdigit()


def read_pte(data: memoryview) -> Program:
    """The delegates' data are views of `data`, which must not change while they are in use."""
    if not is_pte(data):
        raise PteFormatError(f"not an ExecuTorch program: it starts with {bytes(data[:8])!r}")
    if data[4:8] != _IDENTIFIER:
        raise PteFormatError(f"the ExecuTorch program has format {bytes(data[4:8]).decode()}, not ET12")
    with reading(data, "the ExecuTorch program", PteFormatError) as buffer:
        return _Reader(data, buffer).program()


class _Reader:
    def __init__(self, data: memoryview, buffer: FlatBuffer) -> None:
        self._data = data
        self._buffer = buffer
        self._root = buffer.root(schema.Program)
        self._inline_data = [buffer.view(each, "Data") for each in buffer.tables(self._root, "InlineData")]
        self._segments = list(buffer.tables(self._root, "Segments"))

    def program(self) -> Program:
        return Program(tuple(map(self._method, self._buffer.tables(self._root, "Methods"))))

    def _method(self, table: Any) -> Method:
        buffer = self._buffer
        values = tuple(map(self._value, buffer.tables(table, "Values")))
        delegates = tuple(map(self._delegate, buffer.tables(table, "Delegates")))
        operators = [f"{text(op.Name())}.{text(op.Overload())}" for op in buffer.tables(table, "Operators")]
        instructions = tuple(
            self._instruction(instruction, values, operators, delegates)
            for chain in buffer.tables(table, "Chains")
            for instruction in buffer.tables(chain, "Instructions")
            if instruction.ActionType() != schema.Action.Free
        )
        inputs, outputs = (self._indices(table, side, values) for side in ("Inputs", "Outputs"))
        return Method(text(table.Name()), values, inputs, outputs, instructions, delegates)

    def _value(self, table: Any) -> Value:
        buffer, kind = self._buffer, table.ContentType()
        if kind == schema.Content.Tensor:
            tensor = buffer.member(table.Content(), schema.Tensor)
            return Tensor(
                tensor.ScalarType(), buffer.numbers(tensor, "Sizes"), buffer.numbers(tensor, "DimOrder")
            )
        if kind in _SCALARS:
            scalar: Value = buffer.member(table.Content(), _SCALARS[kind]).Value()
            return scalar
        return None if kind == schema.Content.Null else OtherValue(kind)

    def _delegate(self, table: Any) -> Delegate:
        backend, reference = text(table.Backend()), self._buffer.table(table.Data())
        if reference is None:
            raise ValueError("its delegate has no data")
        if reference.Location() == schema.Location.Inline:
            return Delegate(backend, _pick(self._inline_data, reference.Index(), "data"))
        segment = _pick(self._segments, reference.Index(), "segment")
        tag, base = _EXTENDED_HEADER.unpack_from(self._data)
        if tag != b"eh":
            raise ValueError("it has segments but no extended header")
        start, size = base + segment.Offset(), segment.Size()
        return Delegate(backend, within(self._data, start, size, "the delegate's segment", PteFormatError))

    def _instruction(
        self, table: Any, values: Sequence[Value], operators: Sequence[str], delegates: Sequence[Delegate]
    ) -> Instruction:
        if table.ActionType() == schema.Action.KernelCall:
            call = self._buffer.member(table.Action(), schema.KernelCall)
            operator = _pick(operators, call.Target(), "operator")
            return KernelCall(operator, self._indices(call, "Arguments", values))
        if table.ActionType() == schema.Action.DelegateCall:
            call = self._buffer.member(table.Action(), schema.DelegateCall)
            delegate = _pick(delegates, call.Target(), "delegate")
            return DelegateCall(delegate, self._indices(call, "Arguments", values))
        return ControlFlow()

    def _indices(self, owner: Any, field: str, values: Sequence[Value]) -> tuple[int, ...]:
        indices = self._buffer.numbers(owner, field)
        for index in indices:
            _pick(values, index, "value")
        return indices


def _pick(items: Sequence[Item], index: int, what: str) -> Item:
    if not 0 <= index < len(items):
        raise ValueError(f"{what} index {index} is out of range")
    return items[index]
