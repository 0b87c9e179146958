"""The types and constants that a graph module declares."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from vgfserve.compiler import element_types as types
from vgfserve.compiler.contents import Contents, Facts
from vgfserve.compiler.element_types import ElementType
from vgfserve.compiler.errors import InvalidGraphError, UnsupportedGraphError
from vgfserve.compiler.ir import Node, Shape, check_shape
from vgfserve.spirv.enums import Op

T = TypeVar("T")

MAX_RANK = 6
# Nested composites can describe far more data than the module holds; real ones are tiny.
_MAX_INLINE_BYTES = 1 << 26

_INTEGERS = {4: types.INT8, 8: types.INT8, 16: types.INT16, 32: types.INT32, 64: types.INT48}
_FLOATS = {
    (32,): types.FP32,
    (16,): types.FP16,
    (16, 0): types.BF16,
    (8, 4214): types.FP8_E4M3,
    (8, 4215): types.FP8_E5M2,
}


@dataclass(frozen=True)
class TensorType:
    """Also stands for scalars and arrays. Unknown sizes are -1."""

    dtype: ElementType
    shape: Shape


def look_up(table: Mapping[int, T], id: int, what: str) -> T:
    if id not in table:
        raise InvalidGraphError(f"%{id} is used as {what}, but is not defined as one")
    return table[id]


class Declarations:
    """Fed the instructions outside graphs, in order; it ignores those that declare nothing of use."""

    def __init__(
        self,
        graph_constants: Mapping[int, memoryview],
        constant_shapes: Mapping[int, Shape],
        facts: Facts,
        prefix: str,
    ) -> None:
        self.types: dict[int, TensorType] = {}
        self.structures: dict[int, Sequence[int]] = {}
        self.pointees: dict[int, int] = {}
        self.constants: dict[int, Node] = {}
        self._graph_constants = graph_constants
        self._constant_shapes = constant_shapes
        self.facts = facts
        self._prefix = prefix
        self._inline_bytes = 0

    def read(self, opcode: int, operands: Sequence[int]) -> None:
        match opcode, operands:
            case Op.TYPE_BOOL, [id]:
                self.types[id] = TensorType(types.BOOLEAN, ())
            case Op.TYPE_INT, [id, width, _]:
                if width not in _INTEGERS:
                    raise UnsupportedGraphError(f"TOSA has no {width}-bit integer type")
                self.types[id] = TensorType(_INTEGERS[width], ())
            case Op.TYPE_FLOAT, [id, *encoding]:
                if tuple(encoding) not in _FLOATS:
                    raise UnsupportedGraphError(f"TOSA has no float type with width and encoding {encoding}")
                self.types[id] = TensorType(_FLOATS[tuple(encoding)], ())
            case Op.TYPE_ARRAY, [id, element, length]:
                self.types[id] = self._sized(self.type(element).dtype, self._integers(length))
            case Op.TYPE_TENSOR_ARM, [id, element, *dimensions]:
                self.types[id] = self._tensor_type(self.type(element).dtype, dimensions)
            case Op.TYPE_STRUCT, [id, *members]:
                self.structures[id] = members
            case Op.TYPE_POINTER, [id, _, pointee]:
                self.pointees[id] = pointee
            case Op.GRAPH_CONSTANT_ARM, [type_id, id, number]:
                type = self.type(type_id)
                self._define(id, type.dtype, self._graph_constant(number, type))
            case (
                Op.CONSTANT_TRUE
                | Op.CONSTANT_FALSE
                | Op.CONSTANT
                | Op.CONSTANT_NULL
                | Op.CONSTANT_COMPOSITE
                | Op.CONSTANT_COMPOSITE_REPLICATE_EXT,
                [type_id, id, *parts],
            ):
                type = self.type(type_id)
                if -1 in type.shape:
                    raise InvalidGraphError(f"constant %{id} has no static shape")
                self._define(id, type.dtype, self._data(opcode, type, parts))

    def _define(self, id: int, dtype: ElementType, array: NDArray[Any]) -> None:
        if id in self.constants:  # facts are remembered by id
            raise InvalidGraphError(f"%{id} is defined twice")
        self.constants[id] = Node(
            "CONSTANT", dtype, array.shape, contents=Contents(array, self.facts, f"{self._prefix}%{id}")
        )

    def type(self, id: int) -> TensorType:
        return look_up(self.types, id, "a type")

    def array(self, id: int) -> NDArray[Any]:
        contents = look_up(self.constants, id, "a constant").contents
        assert contents is not None
        return contents.array

    def _integers(self, id: int) -> Shape:
        array = self.array(id)
        if array.dtype.kind != "i" or array.size > MAX_RANK:
            raise InvalidGraphError(f"%{id} is not a size, or a list of at most {MAX_RANK}")
        return tuple(array.ravel().tolist())

    def _tensor_type(self, dtype: ElementType, dimensions: Sequence[int]) -> TensorType:
        if not dimensions:
            raise UnsupportedGraphError("the graph has a tensor of unknown rank")
        rank = sum(self._integers(dimensions[0]))
        if not 0 < rank <= MAX_RANK:
            raise UnsupportedGraphError(f"the graph has a tensor of rank {rank}; the limit is {MAX_RANK}")
        if len(dimensions) == 1:
            return TensorType(dtype, (-1,) * rank)
        shape = self._integers(dimensions[1])
        if len(shape) != rank:
            raise InvalidGraphError(f"a tensor of rank {rank} has the shape {list(shape)}")
        return self._sized(dtype, shape)

    @staticmethod
    def _sized(dtype: ElementType, shape: Shape) -> TensorType:
        check_shape(shape, f"the tensor {dtype}{list(shape)}")
        return TensorType(dtype, shape)

    def _data(self, opcode: int, type: TensorType, parts: Sequence[int]) -> NDArray[Any]:
        dtype, shape = type.dtype.numpy, type.shape
        if opcode in (Op.CONSTANT_TRUE, Op.CONSTANT_FALSE, Op.CONSTANT_NULL):
            return np.broadcast_to(np.array(opcode == Op.CONSTANT_TRUE).astype(dtype), shape)
        if opcode == Op.CONSTANT and not shape and 4 * len(parts) >= dtype.itemsize:
            return np.frombuffer(np.array(parts, "<u4"), dtype, 1).reshape(())
        arrays = [self.array(part) for part in parts]
        if shape and all(array.dtype == dtype and array.shape in (shape[1:], ()) for array in arrays):
            if opcode == Op.CONSTANT_COMPOSITE_REPLICATE_EXT and len(arrays) == 1:
                return np.broadcast_to(arrays[0], shape)
            if len(arrays) == shape[0] and all(array.shape == shape[1:] for array in arrays):
                self._inline_bytes += math.prod(shape) * dtype.itemsize
                if self._inline_bytes > _MAX_INLINE_BYTES:
                    raise UnsupportedGraphError(
                        f"inline constants exceed the limit of {_MAX_INLINE_BYTES} bytes"
                    )
                return np.stack(arrays)
        raise InvalidGraphError(f"a constant's contents do not match its type, {type.dtype}{list(shape)}")

    def _graph_constant(self, number: int, type: TensorType) -> NDArray[Any]:
        if number not in self._graph_constants:
            raise InvalidGraphError(f"the graph uses constant {number}, which the workload does not supply")
        if -1 in type.shape:  # the type gives only a rank
            shape = self._constant_shapes.get(number, type.shape) or (1,)
            if -1 in shape:
                raise InvalidGraphError(f"constant {number} has no static shape")
            if len(shape) != len(type.shape):
                raise InvalidGraphError(
                    f"constant {number} has rank {len(type.shape)} in the graph, but the shape {list(shape)}"
                )
            type = self._sized(type.dtype, shape)
        data = np.frombuffer(self._graph_constants[number], np.uint8)
        expected = math.prod(type.shape) * type.dtype.size
        if data.size != expected:
            raise InvalidGraphError(
                f"constant {number} has {data.size} bytes, "
                f"but {type.dtype}{list(type.shape)} needs {expected}"
            )
        return data.view(type.dtype.numpy).reshape(type.shape)
