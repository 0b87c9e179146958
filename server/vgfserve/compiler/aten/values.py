"""What each of a method's values holds, while its instructions are followed."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from vgfserve import pte
from vgfserve.compiler.aten.tensor import Tensor, empty
from vgfserve.compiler.aten.types import Declared, declared, stored_array
from vgfserve.compiler.contents import Contents, Facts
from vgfserve.compiler.errors import InvalidGraphError, UnsupportedGraphError
from vgfserve.compiler.ir import Node


@dataclass(eq=False)
class _Cell:
    """The contents that a tensor shares with its views, or why they were not computed."""

    contents: Tensor | str


class Values:
    """A view has no instruction: it is a further value at the address of the tensor that it shows.

    The planner reuses addresses, so that tensor is the last one written there when the view is first read.
    """

    def __init__(self, method: pte.Method, facts: Facts) -> None:
        self._values = method.values
        self._facts = facts
        self._cells: dict[int, _Cell] = {}
        self._at_address: dict[tuple[int, int], _Cell] = {}

    def table_entry(self, index: int) -> pte.Tensor:
        value = self._values[index]
        if not isinstance(value, pte.Tensor):
            raise InvalidGraphError(f"value {index} should be a tensor")
        return value

    def declared(self, index: int, *, may_be_complex: bool = False) -> Declared:
        return declared(self.table_entry(index), may_be_complex=may_be_complex)

    def argument(self, index: int) -> Any:
        """As a lowering takes it."""
        match value := self._values[index]:
            case pte.Tensor():
                return self.read(index, may_be_complex=True)
            case pte.TensorList(items):
                return tuple(None if item is None else self.read(item, may_be_complex=True) for item in items)
        return value

    def read(self, index: int, *, may_be_complex: bool = False) -> Tensor:
        type = self.declared(index, may_be_complex=may_be_complex)
        if not type.size:
            return empty(type.dtype, type.shape)
        contents = self._cell(index).contents
        if isinstance(contents, str):
            raise UnsupportedGraphError(contents)
        if contents.dtype is not type.dtype:
            raise InvalidGraphError(f"value {index} is {type}, but lies where {contents} was written")
        return contents.reshape(*type.shape)

    def write(self, index: int, contents: Tensor | str) -> None:
        """Gives a value contents of its own. A string is the reason for refusing whatever reads it."""
        entry = self.table_entry(index)
        self._cells[index] = cell = _Cell(contents)
        if entry.address and 0 not in entry.sizes:
            self._at_address[entry.address] = cell

    def overwrite(self, index: int, contents: Tensor | str) -> None:
        """Changes a value's contents, and so those of its views."""
        if self.declared(index).size:
            self._cell(index).contents = contents

    def share(self, index: int, other: int) -> None:
        """Makes a value a view of another."""
        self._cells[index] = self._cell(other)

    def _cell(self, index: int) -> _Cell:
        if index not in self._cells:
            entry = self.table_entry(index)
            if entry.address in self._at_address:
                self._cells[index] = self._at_address[entry.address]
            elif entry.is_external:  # the method is refused, but its other faults are still to be found
                type = declared(entry)
                self._cells[index] = _Cell(Tensor(Node("INPUT", type.dtype, type.shape or (1,)), type.shape))
            elif entry.data is not None:
                self._cells[index] = _Cell(self._constant(index, entry))
            else:
                raise InvalidGraphError(f"value {index} is read before anything writes it")
        return self._cells[index]

    def _constant(self, index: int, entry: pte.Tensor) -> Tensor:
        array = np.atleast_1d(stored_array(entry))
        contents = Contents(array, self._facts, f"value {index}")
        dtype = declared(entry, may_be_complex=True).dtype
        return Tensor(Node("CONSTANT", dtype, array.shape, contents=contents), entry.sizes)
