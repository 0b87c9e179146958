"""Builds a compute shader from Python: values, variables, memory and structured control flow."""

import struct
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from vgfserve.spirv.enums import BuiltIn, Capability, Decoration, ExecutionMode, Op, Scope, StorageClass
from vgfserve.spirv.module import assemble, encode_string
from vgfserve.spirv.values import BOOL, FLOAT, INT, Type, Value, vector, wrap

T = TypeVar("T")

_VERSION = 0x0001_0500  # what Vulkan 1.2 accepts
_GLSL_MEMORY_MODEL, _VULKAN_MEMORY_MODEL = 1, 3
_GL_COMPUTE = 5
_ACQUIRE_RELEASE_WORKGROUP_MEMORY = 0x108
_MAKE_AVAILABLE_AND_VISIBLE = 0x6000
_NON_PRIVATE_POINTER = 0x20
_DONT_UNROLL = 2
_CONTRACTIBLE = frozenset({Op.F_ADD, Op.F_SUB, Op.F_MUL, Op.F_DIV})


class Variable:
    """A value that can change between loop iterations and inside branches."""

    def __init__(self, builder: "Builder", initial: Value) -> None:
        self._builder = builder
        self._type = initial.type
        self._id = builder.declare_variable(initial.type, StorageClass.FUNCTION)
        self.value = initial

    @property
    def value(self) -> Value:
        return self._builder.impure(Op.LOAD, self._type, self._id)

    @value.setter
    def value(self, value: Value) -> None:
        self._builder.statement(Op.STORE, self._id, value.id)


class Array:
    """An array in a storage buffer or in workgroup memory."""

    def __init__(
        self, builder: "Builder", path: tuple[int, ...], element: Type, storage: StorageClass, read_only: bool
    ) -> None:
        self._builder = builder
        self._path = path
        self._pointer_type = Type(Op.TYPE_POINTER, (element,), (storage,))
        self._read_only = read_only
        self.element = element
        # In Vulkan's memory model, barriers order only the accesses that are marked as shared.
        shared = storage == StorageClass.WORKGROUP and builder.uses_vulkan_memory_model
        self.access_operands = (_NON_PRIVATE_POINTER,) if shared else ()

    def pointer(self, index: Value) -> Value:
        return self._builder.pure(Op.ACCESS_CHAIN, self._pointer_type, *self._path, index.id)

    def __getitem__(self, index: Value) -> Value:
        emit = self._builder.pure if self._read_only else self._builder.impure
        return emit(Op.LOAD, self.element, self.pointer(index).id, *self.access_operands)

    def __setitem__(self, index: Value, value: Value) -> None:
        self._builder.statement(Op.STORE, self.pointer(index).id, value.id, *self.access_operands)


class Builder:
    """One entry point, "main". Repeated pure instructions are emitted once, and unused ones not at all."""

    def __init__(
        self,
        workgroup_size: int,
        *,
        preserve_nan: bool = False,
        round_halves: bool = False,
        round_singles: bool = False,
        vulkan_memory_model: bool = False,
    ) -> None:
        self.rounds_halves = round_halves  # conversions to fp16 go to the nearest value, ties to even
        self.workgroup_size = workgroup_size
        self.uses_vulkan_memory_model = vulkan_memory_model
        self._preserve_nan = preserve_nan
        self._rounded_widths = [16] * round_halves + [32] * round_singles
        self._main, self.glsl_set, self._entry_label = 1, 2, 3
        self._bound = 4
        self._label = self._entry_label
        self._capabilities = {Capability.SHADER}
        self._extensions: set[str] = set()
        self._decorations: list[tuple[int, Sequence[int]]] = []
        self._globals: list[tuple[int, Sequence[int]]] = []
        self._interface: list[int] = []
        self._locals: list[tuple[int, Sequence[int]]] = []
        self._body: list[tuple[int, Sequence[int], int]] = []  # the last part is the result's id, or 0
        self._functions: list[tuple[int, Sequence[int]]] = []  # all but "main"
        self._declared: dict[Hashable, Any] = {}
        self._in_scope: dict[Hashable, Any] = {}
        if preserve_nan:
            self.require(Capability.SIGNED_ZERO_INF_NAN_PRESERVE)
        if self._rounded_widths:
            self.require(Capability.ROUNDING_MODE_RTE)
        if vulkan_memory_model:
            self.require(Capability.VULKAN_MEMORY_MODEL)

    def require(self, capability: Capability, extension: str | None = None) -> None:
        self._capabilities.add(capability)
        if extension:
            self._extensions.add(extension)

    def _new_id(self) -> int:
        self._bound += 1
        return self._bound - 1

    def _declare(self, opcode: Op, before: Sequence[int], after: Sequence[int]) -> int:
        id = self._new_id()
        self._globals.append((opcode, (*before, id, *after)))
        return id

    def _decorate(self, id: int, *decoration: int) -> None:
        self._decorations.append((Op.DECORATE, (id, *decoration)))

    def _once(self, key: Hashable, declare: Callable[[], T]) -> T:
        if key not in self._declared:
            self._declared[key] = declare()
        declared: T = self._declared[key]
        return declared

    def type_id(self, type: Type) -> int:
        id: int | None = self._declared.get(type)
        if id is None:
            parts = [self.type_id(part) for part in type.parts]
            is_pointer = type.opcode == Op.TYPE_POINTER
            operands = (*type.literals, *parts) if is_pointer else (*parts, *type.literals)
            id = self._declared[type] = self._declare(type.opcode, (), operands)
        return id

    def constant(self, type: Type, number: float) -> Value:
        """A scalar constant; for any other type, `number` must be zero."""
        if type == INT:
            number = wrap(int(number))
            opcode, words = Op.CONSTANT, [number % 2**32]
        elif type == FLOAT:
            opcode, words = Op.CONSTANT, list(struct.unpack("<I", struct.pack("<f", number)))
        elif type == BOOL:
            opcode, words = Op.CONSTANT_TRUE if number else Op.CONSTANT_FALSE, []
        else:
            opcode, words = Op.CONSTANT_NULL, []
        return self._once(
            (opcode, type, *words),
            lambda: Value(self, type, self._declare(opcode, (self.type_id(type),), words), number),
        )

    def integer(self, number: int) -> Value:
        return self.constant(INT, number)

    def statement(self, opcode: Op, *operands: int) -> None:
        self._body.append((opcode, operands, 0))

    def impure(self, opcode: Op, type: Type, *operands: int, side_effect: bool = False) -> Value:
        """An instruction whose result may differ each time."""
        id = self._new_id()
        self._body.append((opcode, (self.type_id(type), id, *operands), 0 if side_effect else id))
        return Value(self, type, id)

    def pure(self, opcode: Op, type: Type, *operands: int) -> Value:
        key = (opcode, type, operands)
        value: Value | None = self._in_scope.get(key)
        if value is None:
            value = self._in_scope[key] = self.impure(opcode, type, *operands)
        return value

    def remember(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Reuse what `compute` emitted for as long as its block dominates the current one."""
        result: T | None = self._in_scope.get(key)
        if result is None:
            result = self._in_scope[key] = compute()
        return result

    def compose(self, components: Sequence[Value]) -> Value:
        if len(components) == 1:
            return components[0]
        type = vector(components[0].type, len(components))
        return self.pure(Op.COMPOSITE_CONSTRUCT, type, *(component.id for component in components))

    def declare_variable(self, type: Type, storage: StorageClass) -> int:
        pointer = self.type_id(Type(Op.TYPE_POINTER, (type,), (storage,)))
        if storage == StorageClass.FUNCTION:
            id = self._new_id()
            self._locals.append((Op.VARIABLE, (pointer, id, storage)))
        else:
            id = self._declare(Op.VARIABLE, (pointer,), (storage,))
            self._interface.append(id)
        return id

    def variable(self, initial: Value) -> Variable:
        return Variable(self, initial)

    def built_in(self, which: BuiltIn, components: int = 1) -> list[Value]:
        type = vector(INT, components)

        def declare() -> int:
            id = self.declare_variable(type, StorageClass.INPUT)
            self._decorate(id, Decoration.BUILT_IN, which)
            return id

        return self.pure(Op.LOAD, type, self._once(("built-in", which), declare)).components()

    def buffer(self, binding: int, element: Type, element_bytes: int, *, read_only: bool) -> Array:
        """A storage buffer of set 0. One binding may be viewed with several element types."""
        array = Type(Op.TYPE_RUNTIME_ARRAY, (element,))
        block = Type(Op.TYPE_STRUCT, (array,))

        def declare() -> Array:
            if block not in self._declared:
                self._decorate(self.type_id(array), Decoration.ARRAY_STRIDE, element_bytes)
                self._decorate(self.type_id(block), Decoration.BLOCK)
                self._decorations.append((Op.MEMBER_DECORATE, (self.type_id(block), 0, Decoration.OFFSET, 0)))
            id = self.declare_variable(block, StorageClass.STORAGE_BUFFER)
            self._decorate(id, Decoration.DESCRIPTOR_SET, 0)
            self._decorate(id, Decoration.BINDING, binding)
            if read_only:
                self._decorate(id, Decoration.NON_WRITABLE)
            return Array(self, (id, self.integer(0).id), element, StorageClass.STORAGE_BUFFER, read_only)

        return self._once(("buffer", binding, element), declare)

    def shared(self, element: Type, count: int) -> Array:
        type = Type(Op.TYPE_ARRAY, (element,), (self.integer(count).id,))
        id = self.declare_variable(type, StorageClass.WORKGROUP)
        return Array(self, (id,), element, StorageClass.WORKGROUP, read_only=False)

    def barrier(self) -> None:
        """Wait for the workgroup, and for its accesses to workgroup memory."""
        semantics = _ACQUIRE_RELEASE_WORKGROUP_MEMORY
        if self.uses_vulkan_memory_model:
            semantics |= _MAKE_AVAILABLE_AND_VISIBLE
        scope = self.integer(Scope.WORKGROUP).id
        self.statement(Op.CONTROL_BARRIER, scope, scope, self.integer(semantics).id)

    def _begin(self, label: int) -> None:
        self._label = label
        self.statement(Op.LABEL, label)

    @contextmanager
    def _block(self, label: int, successor: int) -> Iterator[None]:
        self._begin(label)
        known = len(self._in_scope)
        yield
        while len(self._in_scope) > known:
            self._in_scope.popitem()
        self.statement(Op.BRANCH, successor)

    def _branch(self, condition: Value, if_true: int, if_false: int, merge: int) -> None:
        self.statement(Op.SELECTION_MERGE, merge, 0)
        self.statement(Op.BRANCH_CONDITIONAL, condition.id, if_true, if_false)

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        if condition.constant:
            yield
            return
        inside, merge = self._new_id(), self._new_id()
        self._branch(condition, inside, merge, merge)
        with self._block(inside, merge):
            yield
        self._begin(merge)

    def choose(
        self, condition: Value, if_true: Callable[[], list[Value]], if_false: Callable[[], list[Value]]
    ) -> list[Value]:
        """Like `select`, but runs only the side that is taken."""
        if condition.constant is not None:
            return if_true() if condition.constant else if_false()
        true_label, false_label, merge = self._new_id(), self._new_id(), self._new_id()
        self._branch(condition, true_label, false_label, merge)
        with self._block(true_label, merge):
            true_values, true_end = if_true(), self._label
        with self._block(false_label, merge):
            false_values, false_end = if_false(), self._label
        self._begin(merge)
        return [
            self.impure(Op.PHI, first.type, first.id, true_end, second.id, false_end)
            for first, second in zip(true_values, false_values, strict=True)
        ]

    def return_unless(self, condition: Value) -> None:
        if condition.constant:
            return
        leave, merge = self._new_id(), self._new_id()
        self._branch(condition, merge, leave, merge)
        self._begin(leave)
        self.statement(Op.RETURN)
        self._begin(merge)

    @contextmanager
    def repeat(self, count: int) -> Iterator[Value]:
        """A loop of `count` iterations, at least one. Unrolling is left to the caller."""
        counter = self.variable(self.integer(0))
        header, body, latch, merge = (self._new_id() for _ in range(4))
        self.statement(Op.BRANCH, header)
        self._begin(header)
        self.statement(Op.LOOP_MERGE, merge, latch, _DONT_UNROLL)
        self.statement(Op.BRANCH, body)
        with self._block(body, latch):
            yield counter.value
        self._begin(latch)
        counter.value = following = counter.value + 1
        self.statement(Op.BRANCH_CONDITIONAL, (following < count).id, header, merge)
        self._begin(merge)

    def function(self, parameters: Sequence[Type], body: Callable[..., Value]) -> int:
        """The id of a new function. `body` can use its parameters, constants and memory, and no more."""
        outer = self._label, self._locals, self._body, self._in_scope
        id, label = self._new_id(), self._new_id()
        self._label, self._locals, self._body, self._in_scope = label, [], [], {}
        values = [Value(self, type, self._new_id()) for type in parameters]
        result = body(*values)
        self.statement(Op.RETURN_VALUE, result.id)
        self._functions += self._definition(id, label, result.type, values)
        self._label, self._locals, self._body, self._in_scope = outer
        return id

    def _definition(
        self, id: int, label: int, result: Type, parameters: Sequence[Value]
    ) -> list[tuple[int, Sequence[int]]]:
        type = Type(Op.TYPE_FUNCTION, (result, *(value.type for value in parameters)))
        return [
            (Op.FUNCTION, (self.type_id(result), id, 0, self.type_id(type))),
            *((Op.FUNCTION_PARAMETER, (self.type_id(value.type), value.id)) for value in parameters),
            (Op.LABEL, (label,)),
            *self._locals,
            *self._live_body(),
            (Op.FUNCTION_END, ()),
        ]

    def _live_body(self) -> list[tuple[int, Sequence[int]]]:
        # Loops carry values in variables, so every use follows its definition. A literal that
        # happens to equal an id only keeps an instruction that could have gone.
        used = {0}
        live = []
        for opcode, operands, result in reversed(self._body):
            if result in used:
                used.update(operands)
                live.append((opcode, operands))
        return live[::-1]

    def finish(self) -> bytes:
        # Values refer back to their builder, so it waits for the garbage collector. What its caller had
        # it remember may lead to a model's weights, which should not wait too.
        self._in_scope.clear()
        self.statement(Op.RETURN)
        body = self._definition(self._main, self._entry_label, Type(Op.TYPE_VOID), ()) + self._functions
        modes = [(self._main, ExecutionMode.LOCAL_SIZE, self.workgroup_size, 1, 1)]
        controls = [(self._main, ExecutionMode.SIGNED_ZERO_INF_NAN_PRESERVE, 32)] * self._preserve_nan
        controls += [(self._main, ExecutionMode.ROUNDING_MODE_RTE, width) for width in self._rounded_widths]
        memory_model = _VULKAN_MEMORY_MODEL if self.uses_vulkan_memory_model else _GLSL_MEMORY_MODEL
        instructions = [
            *((Op.CAPABILITY, (capability,)) for capability in sorted(self._capabilities)),
            *((Op.EXTENSION, encode_string(name)) for name in sorted(self._extensions)),
            (Op.EXT_INST_IMPORT, (self.glsl_set, *encode_string("GLSL.std.450"))),
            (Op.MEMORY_MODEL, (0, memory_model)),
            (Op.ENTRY_POINT, (_GL_COMPUTE, self._main, *encode_string("main"), *self._interface)),
            *((Op.EXECUTION_MODE, mode) for mode in (*modes, *controls)),
            *self._decorations,
            *(
                (Op.DECORATE, (operands[1], Decoration.NO_CONTRACTION))
                for opcode, operands in body
                if opcode in _CONTRACTIBLE
            ),
            *self._globals,
            *body,
        ]
        return assemble(_VERSION, self._bound, instructions)
