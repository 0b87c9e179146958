"""Chooses the order of each tensor's axes in memory, so that transposes cancel.

Exporters wrap every convolution in transposes, and the work between them does not mind the order of its axes.
Here a TRANSPOSE only renames axes. What costs a copy is a tensor that is needed in another order than it has.
Wherever that is so, the search spreads one side's order over the other side, as far as it goes, and keeps the
change if the graph then has fewer copies, and those are no worse in any respect.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from vgfserve.compiler import build
from vgfserve.compiler.ir import Graph, Node, Shape
from vgfserve.compiler.operators import Family, Trait, family, has_trait
from vgfserve.compiler.passes import axis_orders as orders
from vgfserve.compiler.passes.axis_orders import Order
from vgfserve.compiler.passes.settings import Settings
from vgfserve.compiler.passes.simplify import simplify_views

_RENAMING = ("RESHAPE", "TRANSPOSE")
_MAX_TRIALS = 6  # for each node, which keeps the search linear


class _Cost(NamedTuple):
    copies: int
    elements: int
    parted_elements: int  # of copies that change the innermost axis
    kernels: int  # copies that neither the kernel before them nor the one after them can make on its way


def move_transposes(graph: Graph, settings: Settings) -> Graph:
    if not any(node.operator == "TRANSPOSE" for node in graph.nodes()):
        return graph
    graph = simplify_views(graph, settings)
    nodes = graph.nodes()
    search = _Search(nodes, graph.outputs + graph.updates)
    for node in nodes:
        for position in range(len(node.inputs)):
            search.improve(node, position)
    changed = search.changed()
    return _rebuild(graph, nodes, changed) if changed else graph


class _Search:
    def __init__(self, nodes: list[Node], results: tuple[Node, ...]) -> None:
        self._orders = {node: orders.spanned_axes(node) for node in _movable(nodes)}
        self._trials: Counter[Node] = Counter()
        self._readers: dict[Node, list[tuple[Node, int]]] = defaultdict(list)
        self._wanted: dict[Node, Counter[Order]] = defaultdict(Counter)  # by how many readers
        self._wanted_stored: dict[Node, Counter[Order]] = defaultdict(Counter)  # by the readers below
        # Readers whose operand must be in memory, and the renamings that lead to them.
        self._need_memory = {node for node in nodes if node not in self._orders}
        for x in results:
            self._wanted[x][orders.natural_order(x.shape)] += 1
            self._wanted_stored[x][orders.natural_order(x.shape)] += 1
        for node in reversed(nodes):
            if node.operator in _RENAMING and self._wanted_stored[node]:
                self._need_memory.add(node)
            for position, x in enumerate(node.inputs):
                self._readers[x].append((node, position))
            self._count(node, 1)
        self._stored_anyway = _after_rows(nodes)
        renamed: set[Node] = set()  # new names for tensors that have other uses
        for node in nodes:
            if node.operator in _RENAMING:
                [x] = node.inputs
                if x in renamed or self._wanted[x].total() > 1:
                    renamed.add(node)
        self._stored_anyway |= renamed

    def changed(self) -> dict[Node, Order]:
        return {node: order for node, order in self._orders.items() if order != orders.spanned_axes(node)}

    def improve(self, reader: Node, position: int) -> None:
        x = reader.inputs[position]
        for node, order in self._reader_to_suit(reader, position):
            self._try(node, order, fixed=x)
        for node, order in self._operand_to_suit(reader, position):
            self._try(node, order, fixed=reader)

    def _has(self, x: Node) -> Order:
        return orders.within(self._orders.get(x, range(len(x.shape))), x.shape)

    def _needs(self, reader: Node, position: int) -> Order:
        if reader not in self._orders:
            return orders.natural_order(reader.inputs[position].shape)
        order = orders.operand_order(reader, self._orders[reader], position)
        assert order is not None
        return order

    def _reader_to_suit(self, reader: Node, position: int) -> Iterator[tuple[Node, Order]]:
        """The change to the reader, if there is one, that saves a copy of its operand."""
        x = reader.inputs[position]
        if reader not in self._orders or x.is_constant or self._has(x) == self._needs(reader, position):
            return
        if (order := orders.order_for_operand(reader, self._has(x), position)) is not None:
            yield reader, order

    def _operand_to_suit(self, reader: Node, position: int) -> Iterator[tuple[Node, Order]]:
        x, order = reader.inputs[position], self._needs(reader, position)
        if x not in self._orders or order == self._has(x):
            return
        if len(order) == len(self._orders[x]) and orders.operand_order(x, order, 0) is not None:
            yield x, order

    def _try(self, first: Node, order: Order, fixed: Node) -> None:
        before: dict[Node, Order] = {}
        costs: dict[Node, _Cost] = {}  # of the tensors that the change touches, before it
        queue = deque([(first, order)])
        while queue:
            node, order = queue.popleft()
            if node is fixed or node in before or self._trials[node] == _MAX_TRIALS:
                continue
            self._trials[node] += 1
            costs |= {x: self._cost(x) for x in (node, *node.inputs) if x not in costs}
            before[node] = self._orders[node]
            self._set(node, order)
            for position in range(len(node.inputs)):
                queue += self._operand_to_suit(node, position)
            for reader in self._readers[node]:
                queue += self._reader_to_suit(*reader)
        old, new = _total(costs.values()), _total(map(self._cost, costs))
        if new.copies == old.copies or any(map(int.__gt__, new, old)):
            for node, order in before.items():
                self._set(node, order)

    def _set(self, node: Node, order: Order) -> None:
        self._count(node, -1)
        self._orders[node] = order
        self._count(node, 1)

    def _count(self, reader: Node, change: int) -> None:
        for position, x in enumerate(reader.inputs):
            order = self._needs(reader, position)
            self._wanted[x][order] += change
            if reader in self._need_memory:
                self._wanted_stored[x][order] += change

    def _cost(self, x: Node) -> _Cost:
        has, wanted = self._has(x), +self._wanted[x]
        copies = [] if x.is_constant else [order for order in wanted if order != has]
        parting = sum(order[-1] != has[-1] for order in copies)
        is_stored_anyway = len(wanted) > 1 or x in self._stored_anyway
        kernels = sum(self._wanted_stored[x][order] > 0 for order in copies) if is_stored_anyway else 0
        return _Cost(len(copies), len(copies) * x.size, parting * x.size, kernels)


def _total(costs: Iterable[_Cost]) -> _Cost:
    return _Cost(*map(sum, zip(_Cost(0, 0, 0, 0), *costs, strict=True)))


def _after_rows(nodes: list[Node]) -> set[Node]:
    """What a reduction's kernel may compute. It stores its results only in their own order."""
    found: set[Node] = set()
    for node in nodes:
        follows = family(node) in (Family.ELEMENTWISE, Family.VIEW) and not found.isdisjoint(node.inputs)
        if follows or family(node) is Family.REDUCTION:
            found.add(node)
    return found


def _movable(nodes: list[Node]) -> Iterator[Node]:
    """A bias and a narrowing stay as their sums are, because fusion looks for them right behind those."""
    sums: set[Node] = set()
    for node in nodes:
        follows_sums = bool(node.inputs) and node.inputs[0] in sums and node.inputs[0].size == node.size
        is_anchor = family(node) in (Family.CONTRACTION, Family.WINDOW)
        if is_anchor or (follows_sums and has_trait(node, Trait.ADJUSTS_SUMS)):
            sums.add(node)
        elif orders.takes_any_order(node) and not (follows_sums and has_trait(node, Trait.CONVERTS)):
            yield node


def _rebuild(graph: Graph, nodes: list[Node], changed: dict[Node, Order]) -> Graph:
    built: dict[Node, tuple[Node, Shape]] = {}  # each old node, transposed by that permutation
    copies: dict[tuple[Node, Order], Node] = {}

    def fetch(x: Node, order: Order, shape: Shape, origin: str | None = None) -> Node:
        tensor, perms = built[x]
        if order != orders.within(perms, x.shape):
            copy = build.transpose(tensor, *map(perms.index, orders.as_permutation(order, len(perms))))
            tensor = copies.setdefault((x, order), replace(copy, origin=origin or "TRANSPOSE"))
        return build.reshape(tensor, *shape)

    def as_written(x: Node) -> Node:
        return fetch(x, orders.natural_order(x.shape), x.shape)

    for node in nodes:
        order = changed.get(node, orders.spanned_axes(node))
        perms = orders.as_permutation(order, len(node.shape))
        if node.operator in _RENAMING:
            needed = orders.operand_order(node, order, 0)
            assert needed is not None
            new = fetch(node.inputs[0], needed, orders.permuted(node.shape, perms), node.origin)
        elif node in changed:
            inputs = [
                fetch(x, orders.within(order, x.shape), orders.permuted(x.shape, perms))
                if orders.follows_order(node, position)
                else as_written(x)
                for position, x in enumerate(node.inputs)
            ]
            new = orders.with_permuted_axes(node, perms, inputs)
        else:
            new = replace(node, inputs=tuple(map(as_written, node.inputs))) if node.inputs else node
        built[node] = new, perms
    outputs, updates = (tuple(map(as_written, each)) for each in (graph.outputs, graph.updates))
    return replace(graph, outputs=outputs, updates=updates)
