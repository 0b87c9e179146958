"""Emits the kernels of equal groups once. A deep model repeats a few dozen of them in every layer."""

from collections.abc import Hashable
from dataclasses import replace

from vgfserve.compiler.buffers import Buffer, buffer_of, is_in_slot
from vgfserve.compiler.element_types import INT8
from vgfserve.compiler.errors import VerificationError
from vgfserve.compiler.groups import Group
from vgfserve.compiler.ir import Node
from vgfserve.compiler.kernels import emit_group
from vgfserve.compiler.kernels.context import EmittedKernel
from vgfserve.compiler.operators import OPERATORS
from vgfserve.compiler.schedule import Schedule, scheduler_for
from vgfserve.compiler.target import Target


class Emitter:
    """With `verify`, it checks the cost model's choices, and that each reused kernel is the right one."""

    def __init__(self, target: Target, *, verify: bool) -> None:
        self._target = target
        self._verify = verify
        self._emitted: dict[Hashable, tuple[list[Buffer], list[EmittedKernel]]] = {}

    def emit(self, group: Group, forced: Schedule | None) -> list[EmittedKernel]:
        if forced:
            return self._emit(group, forced)
        nodes = group.nodes()
        buffers = [buffer_of(node, group.slots) for node in nodes]
        form = _form(group, nodes, buffers)
        if form not in self._emitted:
            self._emitted[form] = buffers, self._emit(group, None)
            return self._emitted[form][1]
        originals, kernels = self._emitted[form]
        renamed = dict(zip(originals, buffers, strict=True))
        kernels = [_rebound(kernel, renamed) for kernel in kernels]
        if self._verify and kernels != self._emit(group, None):
            raise VerificationError(f"the kernel of {group.root} depends on more than its group's form")
        return kernels

    def _emit(self, group: Group, forced: Schedule | None) -> list[EmittedKernel]:
        scheduler = scheduler_for(group, self._target)
        schedule = forced or scheduler.choose()
        if forced or self._verify:
            scheduler.check(schedule)
        return emit_group(group, schedule, self._target)


def _form(group: Group, nodes: list[Node], buffers: list[Buffer]) -> str:
    """All that a group's kernels depend on. As text, it tells zeros of either sign apart."""
    numbers = {node: number for number, node in enumerate(nodes)}
    homes = {buffer: number for number, buffer in enumerate(buffers)}
    parts: list[object] = [
        group.rows,
        [[numbers[node] for node in each] for each in (group.results, group.transposes)],
    ]
    for node, buffer in zip(nodes, buffers, strict=True):
        parts.append((node.dtype, node.shape, node.strides, is_in_slot(node), homes[buffer]))
        if node in group.members:
            attributes = {**node.attributes, "index": None} if is_in_slot(node) else node.attributes
            inputs = [numbers[operand] for operand in node.inputs]
            parts.append((node.operator, node.origin, attributes, inputs, _ranges_of_parameters(node)))
            parts.append(node.is_relaxed)
        elif node.contents is not None and node.uniform_value is not None:
            value = node.uniform_value
            parts.append(value if value == value else node.contents.digest)  # NaNs differ in their bits
    return repr(parts)


def _ranges_of_parameters(node: Node) -> list[object]:
    """A kernel takes a shorter way if it knows the range of its shifts."""
    first = OPERATORS[node.operator].parameters
    parameters = () if first is None else node.inputs[first:]
    return [x.contents.extent if x.contents and x.dtype is INT8 else None for x in parameters]


def _rebound(kernel: EmittedKernel, renamed: dict[Buffer, Buffer]) -> EmittedKernel:
    return replace(
        kernel,
        results=tuple(renamed[buffer] for buffer in kernel.results),
        uses=tuple(use._replace(buffer=renamed.get(use.buffer, use.buffer)) for use in kernel.uses),
    )
