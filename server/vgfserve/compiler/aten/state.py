"""Finds a program's state: tensors that a method reads, though it is not given them and has not made them."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vgfserve import pte
from vgfserve.compiler.aten.delegates import BACKEND, Delegates
from vgfserve.compiler.aten.types import declared, stored_array
from vgfserve.compiler.errors import InvalidGraphError
from vgfserve.compiler.ir import Node, Shape

_SHARED_ARENA = 2  # where the exporter plans state when it is asked to share it between methods


@dataclass(frozen=True, eq=False)
class StateTensor:
    name: str
    dtype: np.dtype[Any]
    shape: Shape
    initial: NDArray[Any] | None = field(repr=False)  # a view of the file; None is zeros


class StateTable:
    """The state of all methods, each tensor once."""

    def __init__(self, delegates: Delegates) -> None:
        self.tensors: list[StateTensor] = []
        self.methods_with_unshared: list[str] = []
        self._delegates = delegates
        self._positions: dict[Hashable, int] = {}
        self._users: Counter[int] = Counter()  # how many methods have each tensor

    def add(self, method: pte.Method) -> dict[int, int]:
        """For each of the method's values that is state, its position in `tensors`."""
        found = {}
        for index in _state_values(method, self._delegates):
            tensor = method.values[index]
            assert isinstance(tensor, pte.Tensor)
            is_shared = tensor.address is not None and tensor.address[0] == _SHARED_ARENA
            key = tensor.name or (tensor.address if is_shared else (method.name, index))
            if not (tensor.name or is_shared or method.name in self.methods_with_unshared):
                self.methods_with_unshared.append(method.name)
            found[index] = self._position(key, tensor)
        self._users.update(set(found.values()))
        return found

    def needed_updates(self, updates: dict[Node, Node], roots: Sequence[Node]) -> dict[Node, Node]:
        """All but those of state that no method's results can show, such as a cache's count of tokens."""
        shared = [leaf for leaf in updates if self._users[leaf["index"]] > 1]
        needed, pending = set(), [*roots, *shared]
        while pending:
            if (node := pending.pop()) not in needed:
                needed.add(node)
                pending += [updates[node]] if node in updates else node.inputs
        return {leaf: update for leaf, update in updates.items() if leaf in needed}

    def _position(self, key: Hashable, tensor: pte.Tensor) -> int:
        type, position = declared(tensor), self._positions.setdefault(key, len(self.tensors))
        initial = None if tensor.data is None else stored_array(tensor)
        state = StateTensor(tensor.name or f"state_{position}", type.dtype.numpy, type.shape, initial)
        if position == len(self.tensors):
            self.tensors.append(state)
        elif (self.tensors[position].dtype, self.tensors[position].shape) != (state.dtype, state.shape):
            raise InvalidGraphError(
                f"its methods differ in the type or shape of the state {state.name!r:.100}"
            )
        elif initial is not None:
            self.tensors[position] = state
        return position


def tensors_in(method: pte.Method, indices: Sequence[int]) -> Iterator[int]:
    """The values that are tensors, and the members of those that are lists of them."""
    for index in indices:
        match method.values[index]:
            case pte.Tensor():
                yield index
            case pte.TensorList(items):
                yield from (item for item in items if item is not None)


def works_in_place(operator: str) -> bool:
    name = operator.partition(".")[0]
    return name.endswith("_") and not name.endswith("__")  # `a << b` is aten::__lshift__


def _state_values(method: pte.Method, delegates: Delegates) -> list[int]:
    tensors = {index: value for index, value in enumerate(method.values) if isinstance(value, pte.Tensor)}

    def place(index: int) -> Hashable:
        return tensors[index].address or index

    # A method may first read its state through a view, but the state itself comes before its views.
    owners = {place(index): index for index in reversed(tensors) if 0 not in tensors[index].sizes}
    filled = set(map(place, tensors_in(method, method.inputs)))
    found = []
    for reads, writes in _accesses(method, delegates):
        for index in reads:
            tensor = tensors[index]
            is_mutable = tensor.address or (tensor.name and tensor.data is None and not tensor.is_external)
            if is_mutable and place(index) not in filled and 0 not in tensor.sizes:
                filled.add(place(index))
                found.append(owners[place(index)])
        filled.update(place(index) for index in writes if 0 not in tensors[index].sizes)
    return sorted(found)


def _accesses(method: pte.Method, delegates: Delegates) -> Iterator[tuple[list[int], list[int]]]:
    """The tensors that each instruction reads and writes, and then those that the method returns."""
    for instruction in method.instructions:
        reads: Sequence[int] = ()
        match instruction:
            case pte.KernelCall(operator, arguments):
                writes = list(tensors_in(method, arguments[-1:]))
                outs = set() if works_in_place(operator) else set(writes)
                yield [index for index in tensors_in(method, arguments[:-1]) if index not in outs], writes
            case pte.DelegateCall(delegate, written):
                if delegate.backend == BACKEND:
                    _, reads, written, _ = delegates.use(method, instruction)
                yield list(tensors_in(method, reads)), list(tensors_in(method, written))
    yield list(tensors_in(method, method.outputs)), []
