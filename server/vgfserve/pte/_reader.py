"""Bytes to checked tables: every index that they hold is in range."""

import struct
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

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
    TensorList,
    Value,
)
from vgfserve.pte.flatbuffer import FlatBuffer, reading, text, within

Item = TypeVar("Item")

_IDENTIFIER = b"ET12"
_LEAF = '"type": null'  # in a tree specification
_EXTENDED_HEADER = struct.Struct("<8x2s6x8xQ")  # tag, and where the segments start
_SCALARS = {
    schema.Content.Integer: schema.Integer,
    schema.Content.Boolean: schema.Boolean,
    schema.Content.Real: schema.Real,
}
_LISTS = {schema.Content.Reals: schema.Reals, schema.Content.Booleans: schema.Booleans}


class PteFormatError(ValueError):
    """The bytes are not an ExecuTorch program that can be read."""


def is_pte(data: memoryview) -> bool:
    """Whether the bytes begin like a program, of this format or another."""
    return data[4:6] == _IDENTIFIER[:2] and bytes(data[6:8]).isdigit()


def read_pte(data: memoryview) -> Program:
    """Constants and the delegates' data are views of `data`, which must not change while they are in use."""
    if not is_pte(data):
        raise PteFormatError(f"not an ExecuTorch program: it starts with {bytes(data[:8])!r}")
    if data[4:8] != _IDENTIFIER:
        raise PteFormatError(f"the ExecuTorch program has format {bytes(data[4:8]).decode()}, not ET12")
    with reading(data, "the ExecuTorch program", PteFormatError) as buffer:
        return _Reader(data, buffer).program()


class _Integers(NamedTuple):
    indices: tuple[int, ...]


class _Parts(NamedTuple):
    """Tensors that lie one after another in a segment."""

    segment: int
    offsets: tuple[int, ...]


class _Reader:
    def __init__(self, data: memoryview, buffer: FlatBuffer) -> None:
        self._data = data
        self._buffer = buffer
        self._root = buffer.root(schema.Program)
        self._inline_data = [buffer.view(each, "Data") for each in buffer.tables(self._root, "InlineData")]
        self._segments = list(buffer.tables(self._root, "Segments"))
        self._inline_constants = [
            buffer.view(each, "Data") for each in buffer.tables(self._root, "InlineConstants")
        ]
        self._constants = self._parts(buffer.table(self._root.Constants()))
        self._initial_values = list(map(self._parts, buffer.tables(self._root, "InitialValues")))

    def program(self) -> Program:
        return Program(tuple(map(self._method, self._buffer.tables(self._root, "Methods"))), self._data)

    def _method(self, table: Any) -> Method:
        buffer = self._buffer
        values = _with_lists_checked(list(map(self._value, buffer.tables(table, "Values"))))
        delegates = tuple(map(self._delegate, buffer.tables(table, "Delegates")))
        operators = [f"{text(op.Name())}.{text(op.Overload())}" for op in buffer.tables(table, "Operators")]
        instructions = tuple(
            self._instruction(instruction, values, operators, delegates)
            for chain in buffer.tables(table, "Chains")
            for instruction in buffer.tables(chain, "Instructions")
            if instruction.ActionType() != schema.Action.Free
        )
        inputs, outputs = (self._indices(table, side, values) for side in ("Inputs", "Outputs"))
        containers = buffer.table(table.Containers())
        result_count = text(containers.Results()).count(_LEAF) if containers else 0
        return Method(text(table.Name()), values, inputs, outputs, instructions, delegates, result_count)

    def _value(self, table: Any) -> Value | _Integers:
        buffer, kind = self._buffer, table.ContentType()
        if kind == schema.Content.Tensor:
            return self._tensor(buffer.member(table.Content(), schema.Tensor))
        if kind in _SCALARS:
            scalar: Value = buffer.member(table.Content(), _SCALARS[kind]).Value()
            return scalar
        if kind in _LISTS:
            return buffer.numbers(buffer.member(table.Content(), _LISTS[kind]), "Items")
        if kind == schema.Content.Integers:
            return _Integers(buffer.numbers(buffer.member(table.Content(), schema.Integers), "Items"))
        if kind in (schema.Content.Tensors, schema.Content.OptionalTensors):
            items = buffer.numbers(buffer.member(table.Content(), schema.Tensors), "Items")
            return TensorList(tuple(None if item == -1 else item for item in items))
        if kind == schema.Content.Text:
            return text(buffer.member(table.Content(), schema.Text).Value())
        return None if kind == schema.Content.Null else OtherValue(kind)

    def _tensor(self, table: Any) -> Tensor:
        buffer = self._buffer
        planned, details = buffer.table(table.Allocation()), buffer.table(table.Details())
        is_external = bool(details and details.IsExternal())
        data = None
        if (index := table.DataIndex()) and not is_external:
            if planned:
                group = details.InitialValues() if details else 0
                data = self._part(_pick(self._initial_values, group, "initial values"), index)
            elif self._constants.offsets:
                data = self._part(self._constants, index)
            else:
                data = _pick(self._inline_constants, index, "constant")
        return Tensor(
            table.ScalarType(),
            buffer.numbers(table, "Sizes"),
            buffer.numbers(table, "DimOrder"),
            planned and (planned.Arena(), planned.OffsetHigh() << 32 | planned.OffsetLow()),
            data,
            text(details.Name()) if details else "",
            bool(table.Dynamism()),
            is_external,
        )

    def _parts(self, table: Any) -> _Parts:
        return _Parts(table.Segment(), self._buffer.numbers(table, "Offsets")) if table else _Parts(0, ())

    def _part(self, parts: _Parts, index: int) -> memoryview:
        return self._segment(parts.segment, "the constants' segment")[
            _pick(parts.offsets, index, "constant") :
        ]

    def _delegate(self, table: Any) -> Delegate:
        backend, reference = text(table.Backend()), self._buffer.table(table.Data())
        if reference is None:
            raise ValueError("its delegate has no data")
        if reference.Location() == schema.Location.Inline:
            return Delegate(backend, _pick(self._inline_data, reference.Index(), "data"))
        return Delegate(backend, self._segment(reference.Index(), "the delegate's segment"))

    def _segment(self, index: int, what: str) -> memoryview:
        segment = _pick(self._segments, index, "segment")
        tag, base = _EXTENDED_HEADER.unpack_from(self._data)
        if tag != b"eh":
            raise ValueError("it has segments but no extended header")
        return within(self._data, base + segment.Offset(), segment.Size(), what, PteFormatError)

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


def _with_lists_checked(values: Sequence[Value | _Integers]) -> tuple[Value, ...]:
    """Lists of integers and of tensors refer to other values, which may come later."""

    def item(index: int, kind: type[Item]) -> Item:
        value = _pick(values, index, "value")
        if not isinstance(value, kind):
            raise ValueError(f"a list holds value {index}, which is of another kind")
        return value

    def checked(value: Value | _Integers) -> Value:
        if isinstance(value, _Integers):
            return tuple(item(index, int) for index in value.indices)
        if isinstance(value, TensorList):
            for index in value.items:
                if index is not None:
                    item(index, Tensor)
        return value

    return tuple(map(checked, values))


def _pick(items: Sequence[Item], index: int, what: str) -> Item:
    if not 0 <= index < len(items):
        raise ValueError(f"{what} index {index} is out of range")
    return items[index]
