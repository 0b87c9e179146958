"""Writes a graph as a VGF with no tool, and so with none of the converter's checks and optimisations."""

import numpy as np

from tests.support.tosa import Type, tensor
from vgfserve.compiler.tosa.reader import INSTRUCTION_SETS
from vgfserve.spirv.enums import Decoration, Op
from vgfserve.spirv.module import assemble as assemble_module
from vgfserve.spirv.module import encode_string
from vgfserve.vgf import DescriptorType, VgfBuilder

_OPERATORS = {
    operator.name.lower(): (instruction_set, number, operator)
    for instruction_set, operators in INSTRUCTION_SETS.items()
    for number, operator in operators.items()
}
# With these, a graph of integers is valid enough for a driver too.
_HEADER = [
    *((Op.CAPABILITY, (number,)) for number in (1, 22, 39, 4174, 4191, 5345)),
    *((Op.EXTENSION, encode_string(name)) for name in ("SPV_ARM_tensors", "SPV_ARM_graph")),
]
_VULKAN_MEMORY_MODEL = Op.MEMORY_MODEL, (0, 3)
_SCALARS = {
    "i1": (Op.TYPE_BOOL,),
    "i8": (Op.TYPE_INT, 8, 0),
    "i16": (Op.TYPE_INT, 16, 0),
    "i32": (Op.TYPE_INT, 32, 0),
    "i48": (Op.TYPE_INT, 64, 0),
    "f16": (Op.TYPE_FLOAT, 16),
    "f32": (Op.TYPE_FLOAT, 32),
    "bf16": (Op.TYPE_FLOAT, 16, 0),
    "f8E4M3FN": (Op.TYPE_FLOAT, 8, 4214),
    "f8E5M2": (Op.TYPE_FLOAT, 8, 4215),
}
_ENUMERATIONS = {
    name: number
    for names in (
        "PROPAGATE IGNORE",
        "NEAREST_NEIGHBOR BILINEAR",
        "SINGLE_ROUND INEXACT_ROUND DOUBLE_ROUND",
        "i32 f16 f32 i48",
    )
    for number, name in enumerate(names.split(), 1)
}
_DEFAULTS = {"nan_mode": "PROPAGATE", "local_bound": False}


def assemble(graph, *outputs, instruction_set=None, constant_type=lambda kind: kind):
    """The tensors are named as the converter names them: input_0... and output_0...

    `instruction_set` replaces each operator's own.
    `constant_type` changes the type that the SPIR-V declares for each graph constant.
    """
    writer = _Writer(graph, outputs, instruction_set, constant_type)
    builder, kind = VgfBuilder(), {"descriptor_type": DescriptorType.TENSOR_ARM}
    builder.graph(
        "graph",
        writer.code,
        inputs=[
            builder.input(f"input_{i}", x.type.dtype, x.shape, **kind) for i, x in enumerate(graph.inputs)
        ],
        outputs=[builder.output(f"output_{i}", x.type.dtype, x.shape, **kind) for i, x in enumerate(outputs)],
        constants={number: builder.constant(array) for number, array in enumerate(writer.constants)},
    )
    return builder.to_bytes()


class _Writer:
    def __init__(self, graph, outputs, instruction_set, constant_type):
        self.constants, self._constant_type = [], constant_type
        self._last_id, self._declarations, self._body = 0, [], []
        self._instruction_set, self._imports, self._decorations, self._known = instruction_set, [], [], {}
        ports = [*graph.inputs, *outputs]
        variables = [self._variable(value.type, binding) for binding, value in enumerate(ports)]
        self._ids = {
            value: self._emit(self._body, Op.GRAPH_INPUT_ARM, self._type(value.type), self._literal(i))
            for i, value in enumerate(graph.inputs)
        }
        for operation in graph.operations:
            self._ids.update(zip(operation.results, self._operation(operation), strict=True))
        self._body += [
            (Op.GRAPH_SET_OUTPUT_ARM, (self._ids[x], self._literal(i))) for i, x in enumerate(outputs)
        ]
        kind = self._declare(Op.TYPE_GRAPH_ARM, None, len(graph.inputs), *(self._type(x.type) for x in ports))
        start = []
        main = self._emit(start, Op.GRAPH_ARM, kind)
        entry = (Op.GRAPH_ENTRY_POINT_ARM, (main, *encode_string("main"), *variables))
        instructions = [*_HEADER, *self._imports, _VULKAN_MEMORY_MODEL, *self._decorations]
        instructions += [*self._declarations, entry, *start, *self._body, (Op.GRAPH_END_ARM, ())]
        self.code = assemble_module(0x10600, self._last_id + 1, instructions)

    def _emit(self, section, opcode, type_id, *operands):
        self._last_id += 1
        section.append((opcode, (*([type_id] if type_id else []), self._last_id, *operands)))
        return self._last_id

    def _declare(self, *instruction):
        """Each only once, as SPIR-V demands of types."""
        if instruction not in self._known:
            section = self._imports if instruction[0] is Op.EXT_INST_IMPORT else self._declarations
            self._known[instruction] = self._emit(section, *instruction)
        return self._known[instruction]

    def _variable(self, kind, binding):
        pointer = self._declare(Op.TYPE_POINTER, None, 0, self._type(kind))
        variable = self._emit(self._declarations, Op.VARIABLE, pointer, 0)
        for decoration, value in (Decoration.DESCRIPTOR_SET, 0), (Decoration.BINDING, binding):
            self._decorations.append((Op.DECORATE, (variable, decoration, value)))
        return variable

    def _scalar_type(self, element):
        opcode, *operands = _SCALARS[element]
        return self._declare(opcode, None, *operands)

    def _type(self, kind: Type):
        shape = [] if -1 in kind.shape else [self._literal(list(kind.shape or [1]))]
        element, rank = self._scalar_type(kind.element), self._literal(len(kind.shape) or 1)
        return self._declare(Op.TYPE_TENSOR_ARM, None, element, rank, *shape)

    def _literal(self, value):
        if np.ndim(value):
            kind = self._declare(Op.TYPE_ARRAY, None, self._scalar_type("i32"), self._literal(len(value)))
            return self._declare(Op.CONSTANT_COMPOSITE, kind, *(self._literal(int(x)) for x in value))
        if not isinstance(value, np.generic):
            value = np.int32(_ENUMERATIONS.get(value, value))
        kind = self._scalar_type(tensor((), value.dtype).element)
        return self._declare(Op.CONSTANT, kind, int.from_bytes(value.tobytes(), "little"))

    def _operation(self, operation):
        attributes, results = _DEFAULTS | operation.attributes, operation.results
        if operation.name == "const_shape":
            return [self._literal(attributes["values"])]
        if operation.name == "const":
            self.constants.append(attributes["values"])
            kind = self._type(self._constant_type(results[0].type))
            return [self._declare(Op.GRAPH_CONSTANT_ARM, kind, len(self.constants) - 1)]
        kinds = [self._type(result.type) for result in results]
        name, number, operator = _OPERATORS[operation.name]
        imported = self._declare(Op.EXT_INST_IMPORT, None, *encode_string(self._instruction_set or name))
        operands = [self._literal(attributes[each.name]) for each in operator.attributes if not each.after]
        operands += [self._ids[value] for value in operation.inputs]
        kind = kinds[0] if len(kinds) == 1 else self._declare(Op.TYPE_STRUCT, None, *kinds)
        result = self._emit(self._body, Op.EXT_INST, kind, imported, number, *operands)
        if len(kinds) == 1:
            return [result]
        return [self._emit(self._body, Op.COMPOSITE_EXTRACT, kind, result, i) for i, kind in enumerate(kinds)]
