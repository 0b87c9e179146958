"""Loads and stores of tensors in buffers, each as wide as the lanes' indices allow."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from vgfserve.compiler.buffers import Buffer, buffer_of, is_in_slot, slot_list, slot_stride, stored_bytes
from vgfserve.compiler.build import divide_up
from vgfserve.compiler.ir import Node
from vgfserve.compiler.kernels.context import KernelContext, Use
from vgfserve.compiler.kernels.elements import Lanes, decode, encode
from vgfserve.compiler.kernels.index import Index, Point, dot, flatten
from vgfserve.compiler.target import WIDEST_ACCESS
from vgfserve.spirv.builder import Array
from vgfserve.spirv.enums import Capability, Op, Scope
from vgfserve.spirv.values import INT, Type, Value, vector

_NARROW_CAPABILITIES = {1: Capability.STORAGE_BUFFER_8BIT_ACCESS, 2: Capability.STORAGE_BUFFER_16BIT_ACCESS}


def load(context: KernelContext, node: Node, points: Sequence[Point]) -> Lanes:
    if not is_in_slot(node):
        return _load_runs(context, node, points)
    # State is read through any views, so neighbours in memory need not be neighbouring lanes.
    offsets = {point: flatten(point, node.shape) for point in points}
    bases = list(dict.fromkeys(offset.terms for offset in offsets.values()))
    ordered = sorted(offsets, key=lambda point: (bases.index(offsets[point].terms), offsets[point].constant))
    lanes = _load_runs(context, node, ordered)
    if ordered == list(points):
        return lanes
    values = dict(zip(ordered, lanes.values, strict=True))
    return Lanes(node.dtype, [values[point] for point in points])


def _load_runs(context: KernelContext, node: Node, points: Sequence[Point]) -> Lanes:
    dtype = node.dtype
    parts = []
    for _, count, offset in _runs(context, node, points):
        size = max(4, count * dtype.size)
        position, within = divmod(offset, size // dtype.size)
        element = vector(INT, size // 4)
        words = _access(context, node, element, size, position, lambda array, at: array[at].components())
        if count * dtype.size >= 4:
            parts.append(Lanes(dtype, words=words))
        else:
            bits = within * dtype.bits
            parts.append(
                Lanes(dtype, [decode(dtype, words[0], context.value(bits) if bits.terms else bits.constant)])
            )
    return Lanes.join(parts)


def store(context: KernelContext, node: Node, points: Sequence[Point], lanes: Lanes) -> None:
    for first, count, offset in _runs(context, node, points):
        part, size = lanes.part(first, count), count * node.dtype.size
        if size >= 4:
            _write(context, node, context.builder.compose(part.words), size, offset // count)
        else:
            _store_narrow(context, node, encode(node.dtype, part.values[0]), offset)


def whole(context: KernelContext, node: Node, element: Type) -> Array:
    """A tensor that fits one binding and is not state, as an array of its own elements."""
    if node.dtype.size in _NARROW_CAPABILITIES:
        context.builder.require(_NARROW_CAPABILITIES[node.dtype.size])
    binding = context.binding(Use(node, 0, stored_bytes(node)))
    return context.builder.buffer(binding, element, node.dtype.size, read_only=node not in context.results)


def _offset(context: KernelContext, node: Node, point: Point) -> Index:
    if not is_in_slot(node):
        return dot(point, node.strides) if node.strides else flatten(point, node.shape)
    [slot] = _access(context, slot_list(node), INT, 4, point[0], lambda array, at: [array[at]])
    return context.index(slot, context.group.slots) * slot_stride(node) + flatten(point[1:], node.shape[1:])


def _runs(context: KernelContext, node: Node, points: Sequence[Point]) -> Iterator[tuple[int, int, Index]]:
    """(first lane, lane count, offset) of each run: aligned neighbours that fill whole words, or one lane."""
    offsets = [_offset(context, node, point) for point in points]
    first = 0
    while first < len(offsets):
        start, count = offsets[first], WIDEST_ACCESS // node.dtype.size
        neighbours = 1
        while first + neighbours < len(offsets) and offsets[first + neighbours] == start + neighbours:
            neighbours += 1
        while (
            count > neighbours
            or not start.is_multiple_of(count)
            or (count > 1 and count * node.dtype.size < 4)
        ):
            count //= 2
        yield first, count, start
        first += count


def _access(
    context: KernelContext,
    tensor: Buffer,
    element: Type,
    element_bytes: int,
    position: Index,
    action: Callable[[Array, Value], list[Value]],
) -> list[Value]:
    """Runs `action` on the binding that holds an element. A tensor beyond the binding range has several."""
    buffer = buffer_of(tensor, context.group.slots) if isinstance(tensor, Node) else tensor
    builder, span, total = context.builder, context.target.binding_span, stored_bytes(buffer)
    last = divide_up(total, span) - 1
    which, within = divmod(position, span // element_bytes) if last else (Index(), position)

    def act(number: int) -> list[Value]:
        binding = context.binding(Use(buffer, number * span, min(span, total - number * span)))
        array = builder.buffer(binding, element, element_bytes, read_only=buffer not in context.results)
        return action(array, context.value(within))

    return _switch(context, which, [partial(act, number) for number in range(last + 1)])


def _switch(
    context: KernelContext, which: Index, cases: Sequence[Callable[[], list[Value]]], first: int = 0
) -> list[Value]:
    if first == len(cases) - 1:
        return cases[first]()
    others = partial(_switch, context, which, cases, first + 1)
    return context.builder.choose(context.inside(which, first + 1), cases[first], others)


def _write(context: KernelContext, node: Node, value: Value, size: int, position: Index) -> None:
    def write(array: Array, at: Value) -> list[Value]:
        array[at] = value
        return []

    _access(context, node, value.type, size, position, write)


def _store_narrow(context: KernelContext, node: Node, bits: Value, offset: Index) -> None:
    builder, dtype = context.builder, node.dtype
    if context.target.storage_8bit if dtype.size == 1 else context.target.storage_16bit:
        builder.require(_NARROW_CAPABILITIES[dtype.size])
        _write(
            context,
            node,
            bits.unary(Op.U_CONVERT, Type(Op.TYPE_INT, (), (dtype.bits, 0))),
            dtype.size,
            offset,
        )
        return

    # Other threads own the rest of the word, so each changes its own bits atomically.
    position, within = divmod(offset, 4 // dtype.size)
    shift, mask = context.value(within * dtype.bits), (1 << dtype.bits) - 1
    scope = builder.integer(Scope.QUEUE_FAMILY if builder.uses_vulkan_memory_model else Scope.DEVICE)

    def replace_bits(array: Array, at: Value) -> list[Value]:
        for opcode, operand in (Op.ATOMIC_AND, ~(mask << shift)), (Op.ATOMIC_OR, (bits & mask) << shift):
            operands = array.pointer(at).id, scope.id, builder.integer(0).id, operand.id
            builder.impure(opcode, INT, *operands, side_effect=True)
        return []

    _access(context, node, INT, 4, position, replace_bits)
