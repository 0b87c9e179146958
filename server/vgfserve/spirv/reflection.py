"""What a compute shader needs from its pipeline layout and its device."""

from dataclasses import dataclass

from vgfserve.spirv.enums import BuiltIn, Capability, Decoration, ExecutionMode, Op, StorageClass
from vgfserve.spirv.module import Instruction, SpirvError, decode_string
from vgfserve.spirv.shader import Decorations, Shader, reading_shader
from vgfserve.vgf import DescriptorType

_DESCRIPTOR_CLASSES = (StorageClass.UNIFORM_CONSTANT, StorageClass.UNIFORM, StorageClass.STORAGE_BUFFER)
_OPAQUE_TYPES: dict[int, DescriptorType] = {
    Op.TYPE_SAMPLER: DescriptorType.SAMPLER,
    Op.TYPE_SAMPLED_IMAGE: DescriptorType.COMBINED_IMAGE_SAMPLER,
    Op.TYPE_TENSOR_ARM: DescriptorType.TENSOR_ARM,
}
_WRITABLE = (
    DescriptorType.STORAGE_BUFFER,
    DescriptorType.STORAGE_IMAGE,
    DescriptorType.STORAGE_TEXEL_BUFFER,
    DescriptorType.TENSOR_ARM,
)
_BUFFER_DIMENSION, _STORAGE_USE = 5, 2  # operands of OpTypeImage
_DIMENSIONS = ("1D", "2D", "3D", "cube", "rectangle", "buffer", "subpass")
_ADDRESS_SIZE = 8
_MAX_SIZE = 1 << 32


@dataclass(frozen=True)
class ShaderBinding:
    set: int
    binding: int
    descriptor_type: DescriptorType
    count: int  # descriptors; 0 for an array without a fixed length
    reads: bool  # what its declaration allows
    writes: bool
    image: str | None = None  # how it sees an image, such as "2D float" or "3D integer"


@dataclass(frozen=True)
class ShaderInterface:
    bindings: tuple[ShaderBinding, ...]  # those that the entry point uses
    push_constant_size: int  # where the last member ends
    shared_bytes: int  # without any padding
    local_size: tuple[int, ...]  # with the defaults of specialisation constants
    capabilities: frozenset[int]
    extensions: frozenset[str]

    @property
    def uses_tensors(self) -> bool:
        return Capability.TENSORS_ARM in self.capabilities


def reflect(code: bytes | memoryview, entry_point: str) -> ShaderInterface:
    with reading_shader(code, entry_point) as shader:
        used = shader.used_variables()
        bindings = [
            _binding(shader, key, storage) for key, storage in used.items() if storage in _DESCRIPTOR_CLASSES
        ]
        sizes = _type_sizes(shader)

        def sizes_in(wanted: StorageClass) -> list[int]:
            return [
                sizes[shader.pointee(key).operands[0]] for key, storage in used.items() if storage == wanted
            ]

        return ShaderInterface(
            bindings=tuple(sorted(bindings, key=lambda item: (item.set, item.binding))),
            push_constant_size=max(sizes_in(StorageClass.PUSH_CONSTANT), default=0),
            shared_bytes=sum(sizes_in(StorageClass.WORKGROUP)),
            local_size=_local_size(shader),
            capabilities=frozenset(operands[0] for operands in shader.operands_of(Op.CAPABILITY)),
            extensions=frozenset(decode_string(operands)[0] for operands in shader.operands_of(Op.EXTENSION)),
        )


def _binding(shader: Shader, variable: int, storage: int) -> ShaderBinding:
    decorations = shader.decorations[variable]
    if Decoration.DESCRIPTOR_SET not in decorations or Decoration.BINDING not in decorations:
        raise SpirvError(f"the shader's resource %{variable} has no descriptor set and binding")
    kind, count = shader.pointee(variable), 1
    if kind.opcode in (Op.TYPE_ARRAY, Op.TYPE_RUNTIME_ARRAY):
        count = (kind.opcode == Op.TYPE_ARRAY and shader.integer(kind.operands[2])) or 0
        kind = shader.types[kind.operands[1]]
    descriptor_type = _descriptor_type(shader, kind, storage)

    def is_marked(decoration: Decoration) -> bool:
        members = range(len(kind.operands) - 1)
        return decoration in decorations or (
            kind.opcode == Op.TYPE_STRUCT
            and all(decoration in shader.member_decorations[kind.operands[0], member] for member in members)
        )

    return ShaderBinding(
        set=decorations[Decoration.DESCRIPTOR_SET][0],
        binding=decorations[Decoration.BINDING][0],
        descriptor_type=descriptor_type,
        count=count,
        reads=not is_marked(Decoration.NON_READABLE),
        writes=descriptor_type in _WRITABLE and not is_marked(Decoration.NON_WRITABLE),
        image=_image(shader, kind),
    )


def _image(shader: Shader, kind: Instruction) -> str | None:
    if kind.opcode == Op.TYPE_SAMPLED_IMAGE:
        kind = shader.types[kind.operands[1]]
    if kind.opcode != Op.TYPE_IMAGE:
        return None
    _, channel, dimension, _, arrayed, multisampled, *_ = kind.operands
    form = _DIMENSIONS[dimension] + " array" * bool(arrayed) + " multisampled" * bool(multisampled)
    return f"{form} {'float' if shader.types[channel].opcode == Op.TYPE_FLOAT else 'integer'}"


def _descriptor_type(shader: Shader, kind: Instruction, storage: int) -> DescriptorType:
    if (
        storage == StorageClass.STORAGE_BUFFER
        or Decoration.BUFFER_BLOCK in shader.decorations[kind.operands[0]]
    ):
        return DescriptorType.STORAGE_BUFFER
    if storage == StorageClass.UNIFORM:
        return DescriptorType.UNIFORM_BUFFER
    if kind.opcode == Op.TYPE_IMAGE:
        is_storage = kind.operands[6] == _STORAGE_USE
        if kind.operands[2] == _BUFFER_DIMENSION:
            return DescriptorType.STORAGE_TEXEL_BUFFER if is_storage else DescriptorType.UNIFORM_TEXEL_BUFFER
        return DescriptorType.STORAGE_IMAGE if is_storage else DescriptorType.SAMPLED_IMAGE
    return _OPAQUE_TYPES[kind.opcode]


def _type_sizes(shader: Shader) -> dict[int, int]:
    """Bytes up to the end of each type's last scalar. Parts are declared first, so one pass does."""
    sizes: dict[int, int] = {}
    for key, (opcode, operands) in shader.types.items():
        size = 0
        if opcode in (Op.TYPE_INT, Op.TYPE_FLOAT):
            size = operands[1] // 8
        elif opcode in (Op.TYPE_VECTOR, Op.TYPE_MATRIX):
            size = sizes[operands[1]] * operands[2]
        elif opcode == Op.TYPE_ARRAY:
            element = sizes.get(operands[1], _ADDRESS_SIZE)
            (stride,) = shader.decorations[key].get(Decoration.ARRAY_STRIDE, (element,))
            length = (shader.integer(operands[2]) if operands[2] in shader.values else None) or 1
            size = stride * (length - 1) + element
        elif opcode == Op.TYPE_STRUCT:
            for member, kind in enumerate(operands[1:]):
                decorations: Decorations = {
                    Decoration.OFFSET: (size,),
                    **shader.member_decorations[key, member],
                }
                size = max(size, _member_end(shader, kind, decorations, sizes))
        elif opcode == Op.TYPE_POINTER:
            size = _ADDRESS_SIZE
        sizes[key] = min(size, _MAX_SIZE)
    return sizes


def _member_end(shader: Shader, kind: int, decorations: Decorations, sizes: dict[int, int]) -> int:
    (offset,) = decorations[Decoration.OFFSET]
    size = sizes.get(kind, _ADDRESS_SIZE)  # only a pointer can be declared later
    if Decoration.MATRIX_STRIDE in decorations:  # a matrix's layout belongs to the member, not the type
        matrix = shader.types[kind]
        for _ in sizes:
            if matrix.opcode == Op.TYPE_MATRIX:
                break
            matrix = shader.types[matrix.operands[1]]
        key, column, columns = matrix.operands
        _, scalar, rows = shader.types[column].operands
        lines, length = (rows, columns) if Decoration.ROW_MAJOR in decorations else (columns, rows)
        size += (lines - 1) * decorations[Decoration.MATRIX_STRIDE][0] + length * sizes[scalar] - sizes[key]
    return offset + size


def _local_size(shader: Shader) -> tuple[int, ...]:
    def defaults(constants: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(shader.integer(constant) or 1 for constant in constants)

    for key, decorations in shader.decorations.items():
        if decorations.get(Decoration.BUILT_IN) == (BuiltIn.WORKGROUP_SIZE,):  # overrides the execution mode
            return defaults(shader.values[key].operands[2:5])
    for operands in shader.operands_of(Op.EXECUTION_MODE) + shader.operands_of(Op.EXECUTION_MODE_ID):
        if operands[:2] == (shader.function, ExecutionMode.LOCAL_SIZE):
            return operands[2:5]
        if operands[:2] == (shader.function, ExecutionMode.LOCAL_SIZE_ID):
            return defaults(operands[2:5])
    raise SpirvError("the shader has no workgroup size")
