"""Orders groups so that a version of a state is overwritten only after all of its readers have run.

Fusion can make that impossible, by putting a read of the old value into a kernel that needs the new one, or
into the writer itself. Then the part that reads the old value has to be stored by a kernel of its own.
"""

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from itertools import islice

from vgfserve.compiler.buffers import is_in_slot
from vgfserve.compiler.groups import Group
from vgfserve.compiler.ir import Node
from vgfserve.compiler.operators import Family, Trait, family, has_trait

_WRITERS_COMPARED = 16  # at each deadlock, so that thousands of states take linear time


def order_writes(groups: Sequence[Group], state: Sequence[Node]) -> tuple[list[Group], set[Node]]:
    """A safe order of the groups, provided that the set is empty. Its nodes must be stored first."""
    if not any(is_in_slot(group.root) for group in groups):
        return list(groups), set()
    ordering = _Ordering(groups, state)
    return ordering.order, ordering.to_store


class _Ordering:
    def __init__(self, groups: Sequence[Group], state: Sequence[Node]) -> None:
        self.order: list[Group] = []
        self.to_store: set[Node] = set()
        self._pending = {node: group for group in groups for node in group.results}  # not computed yet
        leaves = {leaf["index"]: leaf for leaf in state}
        self._overwritten = {
            group: root.inputs[0] if root.operator == "SCATTER_STATE" else leaves[root["index"]]
            for group in groups
            if is_in_slot(root := group.root)
        }
        readers: dict[Node, list[Group]] = defaultdict(list)
        self._sources: dict[Group, set[Group]] = {}  # each group waits for those whose results it reads
        for group in groups:
            nodes = group.nodes()
            loaded = (node for node in nodes if node not in group.members)
            self._sources[group] = {self._pending[node] for node in loaded if node in self._pending}
            for node in nodes:
                if node.operator == "READ_STATE" and node in group.members:
                    readers[node.inputs[0]].append(group)
        self._readers = {  # and a writer waits for these too
            writer: {each for each in readers[old] if each is not writer or not _reads_in_step(writer, old)}
            for writer, old in self._overwritten.items()
        }
        self._run(groups)

    def _run(self, groups: Sequence[Group]) -> None:
        followers: dict[Group, list[Group]] = defaultdict(list)
        for group in groups:
            for other in self._awaited(group):
                followers[other].append(group)
        ready = deque(group for group in groups if not self._awaited(group))
        while len(self.order) < len(groups):
            group = ready.popleft() if ready else self._release_a_writer()
            self.order.append(group)
            for node in group.results:
                del self._pending[node]
            for follower in followers[group]:
                if group in self._awaited(follower):
                    self._sources[follower].discard(group)
                    self._readers.get(follower, set()).discard(group)
                    if not self._awaited(follower):
                        ready.append(follower)

    def _awaited(self, group: Group) -> set[Group]:
        return self._sources[group].union(self._readers.get(group, ()))

    def _release_a_writer(self) -> Group:
        """Breaks a deadlock where that stores the fewest bytes."""
        blocked = (each for each, readers in self._readers.items() if readers and not self._sources[each])
        costs = {
            writer: {
                node
                for reader in self._readers[writer]
                for node in self._early_parts(reader, self._overwritten[writer])
            }
            for writer in islice(blocked, _WRITERS_COMPARED)
        }
        writer = min(costs, key=lambda each: sum(node.byte_size for node in costs[each]))
        self.to_store |= costs[writer]
        self._readers[writer].clear()
        return writer

    def _early_parts(self, reader: Group, version: Node) -> Iterator[Node]:
        """The last nodes of a group that read the version, and could be computed by now."""
        late, reading = {reader.root}, {version}
        for node in reader.nodes():
            if node not in reader.members:
                late.update([node] if node in self._pending else [])
            elif node in late or not late.isdisjoint(node.inputs):
                late.add(node)
                yield from (x for x in node.inputs if x in reading and x not in late and x is not version)
            elif not reading.isdisjoint(node.inputs):
                reading.add(node)


def _reads_in_step(writer: Group, version: Node) -> bool:
    """Whether each thread reads only those old elements that it then overwrites, as `state += x` does."""
    if writer.anchor or writer.rows:
        return False
    reading = {version}
    for node in writer.nodes():
        if node in writer.members and not reading.isdisjoint(node.inputs):
            is_elementwise = family(node) is Family.ELEMENTWISE and not has_trait(node, Trait.LOOKS_UP)
            if node.size != version.size or not (is_elementwise or has_trait(node, Trait.KEEPS_ORDER)):
                return False
            reading.add(node)
    return True
