"""Decides which tensors are written to memory. Every other one is computed inside the kernels that use it.

A kernel's threads cover one tensor, its group's root. The planner walks from the outputs to the inputs, and
tracks each node's sites: the kernels that need it, and by what route from the root's index they reach it. A
node that is needed at one site joins that kernel; so do views, which cost nothing, at a few sites. Any other
node is stored: as a new root, or as a further result of a kernel that computes all of it anyway.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable
from enum import IntEnum, auto
from typing import NamedTuple

from vgfserve.compiler.buffers import Buffer, StateBuffer, buffers_for, is_in_slot
from vgfserve.compiler.build import divide_up
from vgfserve.compiler.groups import Group, Rows
from vgfserve.compiler.hazards import order_writes
from vgfserve.compiler.ir import Graph, Node
from vgfserve.compiler.operators import Family, Trait, family, has_trait
from vgfserve.compiler.options import Options
from vgfserve.compiler.ordering import dependencies_first
from vgfserve.compiler.target import SECTOR, WIDEST_ACCESS, Target

_MAX_DEPTH = 48  # bounds recursion here and in drivers' compilers
_MAX_SITES = 4
_MAX_VIEW_CHAIN = 6
_MAX_GATED_COLUMNS = 512  # each tile of columns scales the patches again
_CHEAP = (Family.LEAF, Family.ELEMENTWISE, Family.VIEW)


class _Use(IntEnum):
    PERMUTED = auto()  # each element gives exactly one element of the root
    ONCE = auto()  # each element is needed at most once
    BROADCAST = auto()
    WIDE_VIEW = auto()  # behind views that, all together, are known to keep an operand's loads wide
    OPERAND = auto()  # read many times, in wide loads


class _Reduced(NamedTuple):
    """The step from a reduction's result to its operand. A broadcast over the same rows undoes it."""

    rows: Rows


class _Site(NamedTuple):
    group: Group
    route: tuple[Hashable, ...]  # the steps that change the flat index


class _Reach(NamedTuple):
    use: _Use
    depth: int
    entry: Node  # the first node after the last view on the route


def plan_fusion(graph: Graph, target: Target, options: Options) -> list[Group]:
    """The groups, each after those that it reads, and after those that read the state that it overwrites."""
    nodes = _by_stage(graph)
    roots = set(filter(is_in_slot, nodes) if options.fuse else nodes)
    while True:
        planner = _Planner(nodes, set(graph.outputs), roots, options)
        more = planner.better_stored or {node for g in planner.groups for node in _over_bindings(g, target)}
        if more <= roots:
            groups, more = order_writes(planner.groups_in_order(), graph.state)
            if not more:
                return groups
        roots |= more


def _by_stage(graph: Graph) -> list[Node]:
    """Of two contractions that meet, the later then takes the epilogue; the earlier runs beside others."""
    stages: dict[Node, int] = {}
    for node in graph.nodes():
        stages[node] = max((stages[x] for x in node.inputs), default=0) + (family(node) not in _CHEAP)
    return sorted(stages, key=stages.__getitem__)


class _Planner:
    def __init__(self, nodes: list[Node], outputs: set[Node], roots: set[Node], options: Options) -> None:
        self.groups: list[Group] = []
        self.better_stored: set[Node] = set()
        self._roots = roots  # nodes that must start a group
        self._stored = roots | outputs
        self._options = options
        self._sources: dict[Group, list[Group]] = defaultdict(list)  # the groups whose results each reads
        self._claims: dict[Group, Node] = {}  # anchors, including those that the walk has yet to reach
        self._consumers = Counter(operand for node in nodes for operand in set(node.inputs))
        self._shows_state = _showing_state(nodes)
        self._sites: dict[Node, dict[_Site, _Reach]] = defaultdict(dict)
        for node in reversed(nodes):
            if family(node) is not Family.LEAF:
                self._place(node)

    def groups_in_order(self) -> list[Group]:
        return dependencies_first(self.groups[::-1], self._sources.__getitem__)

    def _place(self, node: Node) -> None:
        sites = self._sites[node]
        if node in self._stored or not self._joins(node, sites):
            sites = self._store(node, sites)
        for site, reach in sites.items():
            group = site.group
            group.members.add(node)
            if family(node) is Family.REDUCTION:
                group.rows = Rows.of(node)
            elif family(node) not in _CHEAP:
                group.anchor = self._claims[group] = node
                group.transposes = tuple(step for step in site.route[::-1] if isinstance(step, Node))
            for position, operand in enumerate(node.inputs):
                route, use, entry = _step(node, position, site.route, reach.entry)
                is_viewed = family(node) is Family.VIEW and _is_data(node, position)
                inherited = min(reach.use, _Use.WIDE_VIEW) if is_viewed else reach.use
                new = _Reach(max(use, inherited), reach.depth + 1, entry)
                old = self._sites[operand].get(_Site(group, route), new)
                merged = _Reach(max(old.use, new.use), max(old.depth, new.depth), old.entry)
                self._sites[operand][_Site(group, route)] = merged

    def _store(self, node: Node, sites: dict[_Site, _Reach]) -> dict[_Site, _Reach]:
        """Makes the node some group's result, and returns the one site that then computes it."""
        may_share = node not in self._roots
        site = next((site for site in sites if may_share and self._can_store(node, site, sites)), None)
        if site is None:
            self.groups.append(Group([], self._options.slots))
            site = _Site(self.groups[-1], ())
        site.group.results.append(node)
        for reader in sites:
            if reader.group is not site.group:
                self._sources[reader.group].append(site.group)
        return {site: sites.get(site, _Reach(_Use.PERMUTED, 0, node))}

    def _can_store(self, node: Node, site: _Site, sites: dict[_Site, _Reach]) -> bool:
        """Whether a kernel that needs the node can write it for the others, element for element."""
        group = site.group
        rows = Rows.of(node) if family(node) is Family.REDUCTION else group.rows
        if site.route and not (rows and site.route in ((rows,), (_Reduced(rows),))):
            return False
        # The other readers must run later, and this kernel must not need the node elsewhere too.
        earlier = set(dependencies_first([group], self._sources.__getitem__))
        if any(other.group in earlier for other in sites if other != site):
            return False
        return self._joins(node, {site: sites[site]})

    def _joins(self, node: Node, sites: dict[_Site, _Reach]) -> bool:
        if _is_whole_state(node):
            return True  # the planner would only be copying it
        if len(sites) > _MAX_SITES or any(reach.depth > _MAX_DEPTH for reach in sites.values()):
            return False
        use = max(reach.use for reach in sites.values())
        if use >= _Use.WIDE_VIEW and node in self._shows_state:
            return True  # a call changes little of a cache, so copying all of it costs more than any load
        if family(node) is Family.VIEW:
            return use < _Use.OPERAND or (_keeps_loads_wide(node) and not self._scatters_taps(node, sites))
        if use >= _Use.WIDE_VIEW:
            return len(sites) == 1 and self._gates_patches(node, *sites)
        if has_trait(node, Trait.CONVERTS) and node.dtype.size > node.inputs[0].dtype.size:
            return True  # recomputing is cheaper than storing the wider type
        if len(sites) > 1:
            return False
        [(site, reach)] = sites.items()
        if family(node) is Family.REDUCTION:
            return self._joins_rows(node, site, reach)
        anchor = self._narrowed_anchor(node) if family(node) is Family.ELEMENTWISE else node
        if anchor is None:
            return True
        group = site.group
        allowed = _Use.ONCE if family(anchor) is Family.WINDOW else _Use.PERMUTED
        if group.rows or reach.use > allowed or family(anchor) is Family.SCATTER:
            return False
        return self._claims.setdefault(group, anchor) is anchor

    def _scatters_taps(self, view: Node, sites: Iterable[_Site]) -> bool:
        """Whether taps would load parts of sectors, though the kernel before could store this order."""
        anchors = (site.group.anchor for site in sites if site.group.anchor)
        has_taps = any(math.prod(anchor.attributes.get("kernel", ())) > 1 for anchor in anchors)
        if not has_taps or view.operator != "TRANSPOSE" or view.shape[-1] * view.dtype.size >= SECTOR:
            return False
        source = view.inputs[0]
        while source.operator == "RESHAPE" and self._is_private(source):
            source = source.inputs[0]
        return family(source) is Family.ELEMENTWISE and self._is_private(source)

    def _gates_patches(self, node: Node, site: _Site) -> bool:
        """Whether it scales the channels of a tensor that is stored anyway, for a narrow product."""
        product = site.group.anchor
        if node.operator != "MUL" or product is None or product.operator != "CONTRACT":
            return False
        gate, x = sorted(node.inputs[:2], key=lambda operand: operand.size)
        return (
            (product, 0) in site.route
            and math.prod(product["kernel"]) == 1
            and product.shape[-1] <= _MAX_GATED_COLUMNS
            and product["layout"] == "cooperative-matrix"
            and node.dtype.is_float
            and not gate.is_constant
            and gate.shape[-1] == node.shape[-1] == product.inputs[0].shape[-1]
            and gate.size < x.size == node.size
            and self._consumers[x] > 1
        )

    def _narrowed_anchor(self, node: Node) -> Node | None:
        """The anchor whose sums this node narrows. If they must be stored, better after it than before."""
        source = node.inputs[0]
        if node.dtype.size >= source.dtype.size:
            return None
        while has_trait(source, Trait.ADJUSTS_SUMS) and self._is_private(source):
            source = source.inputs[0]
        is_anchor = family(source) in (Family.CONTRACTION, Family.WINDOW)
        return source if is_anchor and source.size == node.size and self._is_private(source) else None

    def _is_private(self, node: Node) -> bool:
        return self._consumers[node] == 1 and node not in self._stored

    def _joins_rows(self, node: Node, site: _Site, reach: _Reach) -> bool:
        rows, group = Rows.of(node), site.group
        if site.route in ((), (rows,)) and group not in self._claims and group.rows in (None, rows):
            return True
        if site.route[-1:] == (rows,) and reach.entry is not group.root:
            # Something like a softmax lies behind a view. Storing its result lets it be one kernel.
            self.better_stored.add(reach.entry)
        return False


def _showing_state(nodes: list[Node]) -> set[Node]:
    """State, and all that only rearranges, converts or scales it."""
    found: set[Node] = set()
    for node in nodes:
        if family(node) is Family.VIEW:
            shown = node.inputs[: not has_trait(node, Trait.VARIADIC)]
        elif has_trait(node, Trait.CONVERTS) or has_trait(node, Trait.ADJUSTS_SUMS):
            shown = tuple(x for x in node.inputs if x.size == node.size and x.uniform_value is None)
        else:
            shown = ()
        if is_in_slot(node) or (len(shown) == 1 and shown[0] in found):
            found.add(node)
    return found


def _is_whole_state(node: Node) -> bool:
    while has_trait(node, Trait.KEEPS_ORDER) and not is_in_slot(node):
        node = node.inputs[0]
    return is_in_slot(node)


def _is_data(view: Node, position: int) -> bool:
    """Whether an operand is what the view shows, and not its indices or fill value."""
    return position == 0 or has_trait(view, Trait.VARIADIC)


def _step(
    node: Node, position: int, route: tuple[Hashable, ...], entry: Node
) -> tuple[tuple[Hashable, ...], _Use, Node]:
    """How a node's operand is reached, given how the node is."""
    operand, kind = node.inputs[position], family(node)
    own_route = (*route, (node, position))
    if node.operator == "SCATTER_STATE":  # one thread for each of the updates
        return own_route, _Use.BROADCAST, operand
    if node.operator == "ATTENTION" and (position > 2 or node["method"] == "stream"):
        return own_route, _Use.BROADCAST, operand  # masks, and streamed operands, go straight to registers
    if (kind is Family.ELEMENTWISE and not has_trait(node, Trait.LOOKS_UP)) or position == 0:
        if node.operator == "TRANSPOSE":
            return (*route, node), _Use.PERMUTED, operand
        if kind is Family.REDUCTION:
            return () if route else (_Reduced(Rows.of(node)),), _Use.BROADCAST, entry
        if kind is Family.ELEMENTWISE or has_trait(node, Trait.KEEPS_ORDER):
            if operand.size == node.size:
                return route, _Use.PERMUTED, entry
            rows = _broadcast_rows(operand, node)
            if rows is None:
                return own_route, _Use.BROADCAST, operand
            return route[:-1] if route[-1:] == (_Reduced(rows),) else (*route, rows), _Use.BROADCAST, entry
    if has_trait(node, Trait.READS_ONCE) and _is_data(node, position) and operand.shape[0] == node.shape[0]:
        return own_route, _Use.ONCE, operand
    return own_route, _Use.BROADCAST if kind is Family.VIEW else _Use.OPERAND, operand


def _broadcast_rows(operand: Node, node: Node) -> Rows | None:
    """The rows along which the operand is repeated, if its repeated axes are neighbours."""
    repeated = [axis for axis, size in enumerate(node.shape) if size != operand.shape[axis]]
    first, end = repeated[0], repeated[-1] + 1
    if math.prod(operand.shape[first:end]) > 1:
        return None
    return Rows(math.prod(node.shape[:first]), math.prod(node.shape[first:end]), math.prod(node.shape[end:]))


def _keeps_loads_wide(node: Node, stride: int = 1, depth: int = 0) -> bool:
    """Whether elements `stride` apart in a chain of views are aligned neighbours in what it is a view of."""
    if family(node) is not Family.VIEW or _is_whole_state(node):
        return stride == 1
    if depth > _MAX_VIEW_CHAIN:
        return False
    if node.operator == "RESHAPE":
        return _keeps_loads_wide(node.inputs[0], stride, depth + 1)
    axes = [i for i, size in enumerate(node.shape) if size > 1 and math.prod(node.shape[i + 1 :]) == stride]
    if not axes:
        return False
    axis = axes[0]
    sources = [x for position, x in enumerate(node.inputs) if _is_data(node, position)]
    match node.operator:
        case "TRANSPOSE":
            axis, is_wide = node["perms"][axis], True
        case "REVERSE":
            is_wide = node["axis"] != axis
        case "CONCAT" | "SLICE" if sources[0].shape[axis] != node.shape[axis]:
            start = node["start"][axis] if node.operator == "SLICE" else 0
            edges = [start, *(x.shape[axis] for x in sources)]
            is_wide = not any(edge * node.dtype.size % WIDEST_ACCESS for edge in edges)
        case _:
            is_wide = has_trait(node, Trait.KEEPS_NEIGHBOURS) and sources[0].shape[axis] == node.shape[axis]
    if not is_wide:
        return False
    # A second level of concatenation would multiply the branches in an inner loop.
    deeper = depth + (_MAX_VIEW_CHAIN // 2 + 1 if len(sources) > 1 else 1)
    return all(_keeps_loads_wide(x, math.prod(x.shape[axis + 1 :]), deeper) for x in sources)


def _over_bindings(group: Group, target: Target) -> list[Node]:
    """The members to make roots, if the group's kernel would bind too many buffers."""

    def bindings(buffers: set[Buffer]) -> int:
        sizes = (each.size if isinstance(each, StateBuffer) else each.byte_size for each in buffers)
        return sum(divide_up(size, target.binding_span) for size in sizes)

    nodes = group.nodes()
    reads = {node: buffers_for(node, group.slots) for node in nodes if node not in group.members}
    written = {buffer for node in group.results for buffer in buffers_for(node, group.slots)}
    if bindings(written.union(*reads.values())) <= target.max_bindings:
        return []
    if len(group.results) > 1:
        return group.results[-1:]
    cuts: list[Node] = []
    for node in filter(group.members.__contains__, nodes):
        inner = [x for x in dict.fromkeys(node.inputs) if x in group.members and reads[x] != {x}]
        while True:
            reads[node] = set().union(*(reads[operand] for operand in node.inputs))
            if not inner or bindings(reads[node] | written) <= target.max_bindings:
                break
            cuts.append(cut := max(inner, key=lambda operand: bindings(reads[operand])))
            inner.remove(cut)
            reads[cut] = {cut}
    return cuts
