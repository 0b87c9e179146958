"""The storage buffers that stand in for a shader's tensors, and the functions that access them."""

from collections import defaultdict
from collections.abc import Iterator

from vgfserve.spirv.editor import Editor
from vgfserve.spirv.enums import Capability, Decoration, Op, Scope, StorageClass
from vgfserve.spirv.module import Instruction, SpirvError
from vgfserve.spirv.shader import Shader

NO_BUFFER = 0  # a buffer's number is its variable's id, which is never 0

_INLINE = 1
_AVAILABLE, _VISIBLE, _NON_PRIVATE = 0x8, 0x10, 0x20  # Memory Operands
_NARROW_STORAGE = {
    1: ("SPV_KHR_8bit_storage", Capability.STORAGE_BUFFER_8BIT_ACCESS),
    2: ("SPV_KHR_16bit_storage", Capability.STORAGE_BUFFER_16BIT_ACCESS),
}


def element_size(element: Instruction) -> int:
    if element.opcode not in (Op.TYPE_BOOL, Op.TYPE_INT, Op.TYPE_FLOAT):
        raise SpirvError("a tensor's elements must be scalars")
    return 1 if element.opcode == Op.TYPE_BOOL else element.operands[1] // 8


class TensorBuffers:
    """Accessors take a buffer number, an offset, and the value to store or to return for NO_BUFFER."""

    def __init__(self, shader: Shader, editor: Editor, is_shared: bool) -> None:
        """`is_shared`: invocations communicate through tensors, under the Vulkan memory model."""
        self.variables: dict[int, int] = {}  # the buffer of each tensor variable
        self._shader = shader
        self._editor = editor
        self._is_shared = is_shared
        self._tensors: dict[int, list[int]] = defaultdict(list)  # these four are by element type
        self._block_pointers: dict[int, int] = {}
        self._loaders: dict[int, int] = defaultdict(editor.new_id)
        self._storers: dict[int, int] = defaultdict(editor.new_id)

    def add(self, tensor: int, element: int) -> int:
        """Declare the buffer for a tensor variable, and return its number."""
        if element not in self._block_pointers:
            self._block_pointers[element] = self._declare_block(element)
        pointer = self._block_pointers[element]
        self.variables[tensor] = self._editor.declare(Op.VARIABLE, pointer, StorageClass.STORAGE_BUFFER)
        self._tensors[element].append(tensor)
        return self.variables[tensor]

    def loader(self, element: int) -> int:
        return self._loaders[element]

    def storer(self, element: int) -> int:
        return self._storers[element]

    def define_accessors(self) -> None:
        for element, function in self._loaders.items():
            self._define_loader(function, element)
        for element, function in self._storers.items():
            self._define_storer(function, element)

    def _stored_type(self, element: int) -> int:
        is_bool = self._shader.types[element].opcode == Op.TYPE_BOOL
        return self._editor.type(Op.TYPE_INT, 8, 0) if is_bool else element

    def _declare_block(self, element: int) -> int:
        editor, size = self._editor, element_size(self._shader.types[element])
        editor.require("SPV_KHR_storage_buffer_storage_class")
        if size in _NARROW_STORAGE:
            editor.require(*_NARROW_STORAGE[size])
        array, block = editor.new_id(), editor.new_id()
        editor.keep(Instruction(Op.TYPE_RUNTIME_ARRAY, (array, self._stored_type(element))))
        editor.keep(Instruction(Op.TYPE_STRUCT, (block, array)))
        editor.decorate(Op.DECORATE, array, Decoration.ARRAY_STRIDE, size)
        editor.decorate(Op.DECORATE, block, Decoration.BLOCK)
        editor.decorate(Op.MEMBER_DECORATE, block, 0, Decoration.OFFSET, 0)
        return editor.type(Op.TYPE_POINTER, StorageClass.STORAGE_BUFFER, block)

    def _define_loader(self, function: int, element: int) -> None:
        editor, stored = self._editor, self._stored_type(element)
        number, offset, fallback = self._begin(function, element, element)
        for pointer in self._cases(element, number, offset, Decoration.NON_READABLE):
            value = editor.emit(Op.LOAD, stored, pointer, *self._memory_operands(_VISIBLE))
            if stored != element:
                value = editor.test(Op.I_NOT_EQUAL, editor.compute(Op.U_CONVERT, value), editor.constant(0))
            editor.statement(Op.RETURN_VALUE, value)
        editor.statement(Op.RETURN_VALUE, fallback)
        editor.statement(Op.FUNCTION_END)

    def _define_storer(self, function: int, element: int) -> None:
        editor, stored = self._editor, self._stored_type(element)
        number, offset, value = self._begin(function, editor.type(Op.TYPE_VOID), element)
        if stored != element:
            word = editor.compute(Op.SELECT, value, editor.constant(1), editor.constant(0))
            value = editor.emit(Op.U_CONVERT, stored, word)
        for pointer in self._cases(element, number, offset, Decoration.NON_WRITABLE):
            editor.statement(Op.STORE, pointer, value, *self._memory_operands(_AVAILABLE))
            editor.statement(Op.RETURN)
        editor.statement(Op.RETURN)
        editor.statement(Op.FUNCTION_END)

    def _begin(self, function: int, result: int, element: int) -> list[int]:
        editor = self._editor
        kinds = (editor.uint, editor.uint, element)
        editor.statement(
            Op.FUNCTION, result, function, _INLINE, editor.type(Op.TYPE_FUNCTION, result, *kinds)
        )
        parameters = [editor.emit(Op.FUNCTION_PARAMETER, kind) for kind in kinds]
        editor.statement(Op.LABEL, editor.new_id())
        return parameters

    def _cases(self, element: int, number: int, offset: int, forbidden: Decoration) -> Iterator[int]:
        """Open one block for each buffer and yield its element's address; end in the block for no buffer."""
        editor = self._editor
        labels = {
            self.variables[tensor]: editor.new_id()
            for tensor in self._tensors[element]
            if forbidden not in self._shader.decorations[tensor]
        }
        after = editor.new_id()
        editor.statement(Op.SELECTION_MERGE, after, 0)
        editor.statement(Op.SWITCH, number, after, *(word for case in labels.items() for word in case))
        for buffer, label in labels.items():
            editor.statement(Op.LABEL, label)
            pointer = editor.type(Op.TYPE_POINTER, StorageClass.STORAGE_BUFFER, self._stored_type(element))
            yield editor.emit(Op.ACCESS_CHAIN, pointer, buffer, editor.constant(0), offset)
        editor.statement(Op.LABEL, after)

    def _memory_operands(self, flag: int) -> tuple[int, ...]:
        return (flag | _NON_PRIVATE, self._editor.constant(Scope.QUEUE_FAMILY)) if self._is_shared else ()
