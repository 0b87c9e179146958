"""Reads a graph (SPV_ARM_graph) out of a SPIR-V module."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from vgfserve.compiler.contents import Facts
from vgfserve.compiler.errors import CompileError, InvalidGraphError, UnsupportedGraphError
from vgfserve.compiler.ir import Graph, Node, Shape
from vgfserve.compiler.module import GraphModule, Port
from vgfserve.compiler.operators import OPERATORS
from vgfserve.compiler.operators.attributes import Attribute, Kind
from vgfserve.compiler.options import UNLIMITED, Budget
from vgfserve.compiler.tosa.declarations import MAX_RANK, Declarations, TensorType, look_up
from vgfserve.spirv.enums import Decoration, Op
from vgfserve.spirv.module import Instruction, Module, SpirvError, decode_string

TOSA, MOTION_ENGINE = "TOSA.001000.1", "Arm.MotionEngine.100"
INSTRUCTION_SETS = {
    TOSA: {row.tosa: row for row in OPERATORS.values() if row.tosa is not None},
    MOTION_ENGINE: {row.motion: row for row in OPERATORS.values() if row.motion is not None},
}


def read_graph(
    spirv: bytes | memoryview,
    entry_point: str,
    constants: Mapping[int, memoryview],
    budget: Budget = UNLIMITED,
    constant_shapes: Mapping[int, Shape] | None = None,
    *,
    facts: Facts | None = None,
    prefix: str = "",
) -> GraphModule:
    """The graph, after every check that needs no input shapes.

    `constants` maps graph constant ids to their bytes, which are not copied. `constant_shapes` serves for
    those whose type in the graph has only a rank. Graphs that will be joined share their `facts`, in which
    each one's constants go by its own `prefix`.
    """
    constant_shapes = constant_shapes or {}
    declarations = Declarations(constants, constant_shapes, {} if facts is None else facts, prefix)
    try:
        reader = _Reader(Module.parse(spirv).instructions, declarations)
    except SpirvError as error:
        raise InvalidGraphError(str(error)) from None
    inputs, outputs, graph = reader.read(entry_point, budget)
    numbers = sorted(constants)
    summary = repr((entry_point, [(number, constant_shapes.get(number)) for number in numbers]))
    sources = (spirv, summary.encode(), *(constants[number] for number in numbers))
    module = GraphModule(inputs, outputs, graph, sources, declarations.facts)
    module.check([port.shape for port in inputs])
    return module


class _Reader:
    def __init__(self, instructions: list[Instruction], declarations: Declarations) -> None:
        self._declarations = declarations
        self._sets: dict[int, str] = {}
        self._decorations: dict[tuple[int, int], int] = {}
        self._variables: dict[int, int] = {}
        self._input_counts: dict[int, int] = {}
        self._entry_points: dict[str, tuple[int, Sequence[int]]] = {}
        self._graphs: dict[int, tuple[int, list[Instruction]]] = {}
        self._values = self._declarations.constants
        self._pairs: dict[int, list[Node]] = {}

        body: list[Instruction] | None = None
        for instruction in instructions:
            match instruction:
                case Op.GRAPH_END_ARM, _:
                    body = None
                case _ if body is not None:
                    body.append(instruction)
                case Op.GRAPH_ARM, [type, id]:
                    body = []
                    self._graphs[id] = type, body
                case Op.EXT_INST_IMPORT, [id, *name]:
                    self._sets[id] = decode_string(name)[0]
                case Op.DECORATE, [id, decoration, value]:
                    self._decorations[id, decoration] = value
                case Op.VARIABLE, [type, id, *_]:
                    self._variables[id] = type
                case Op.TYPE_GRAPH_ARM, [id, count, *_]:
                    self._input_counts[id] = count
                case Op.GRAPH_ENTRY_POINT_ARM, [id, *rest]:
                    text, interface = decode_string(rest)
                    self._entry_points[text] = id, interface
                case opcode, operands:
                    self._declarations.read(opcode, operands)

    def read(self, entry_point: str, budget: Budget) -> tuple[tuple[Port, ...], tuple[Port, ...], Graph]:
        if entry_point not in self._entry_points:
            raise InvalidGraphError(
                f"the module has no graph named {entry_point!r}; "
                f"it has {sorted(self._entry_points) or 'none'}"
            )
        graph_id, interface = self._entry_points[entry_point]
        graph_type, body = look_up(self._graphs, graph_id, "a graph")
        count = look_up(self._input_counts, graph_type, "a graph type")
        types = [self._variable_type(variable) for variable in interface]
        ports = tuple(map(self._port, interface, types))
        inputs = tuple(Node("INPUT", type.dtype, type.shape) for type in types[:count])
        outputs: dict[int, Node] = {}

        budget.check_operators(sum(self._is_operator(instruction) for instruction in body))
        for instruction in body:
            match instruction:
                case Op.GRAPH_INPUT_ARM, [_, id, index]:
                    self._values[id] = inputs[self._position(index, len(inputs))]
                case Op.GRAPH_SET_OUTPUT_ARM, [value, index]:
                    outputs[self._position(index, len(ports) - count)] = look_up(
                        self._values, value, "a tensor"
                    )
                case Op.COMPOSITE_EXTRACT, [_, id, pair, 0 | 1 as part]:
                    self._values[id] = look_up(self._pairs, pair, "a pair of tensors")[part]
                case Op.EXT_INST, [type, id, set_id, number, *operands]:
                    if self._is_operator(instruction):
                        self._read_operator(type, id, self._sets.get(set_id, "?"), number, operands)
                case Op.LINE | Op.NO_LINE, _:
                    pass
                case opcode, _:
                    raise UnsupportedGraphError(f"the graph holds SPIR-V opcode {opcode}, which is not TOSA")

        if not outputs or len(outputs) != len(ports) - count:
            raise InvalidGraphError("the graph does not set every output")
        # The copies carry the declared types, so that inference checks the outputs against them.
        results = (
            Node("IDENTITY", type.dtype, type.shape, (outputs[i],), origin=f"output {i}")
            for i, type in enumerate(types[count:])
        )
        return ports[:count], ports[count:], Graph(inputs, tuple(results))

    def _is_operator(self, instruction: Instruction) -> bool:
        match instruction:
            case Op.EXT_INST, [_, _, set_id, *_]:
                return not self._sets.get(set_id, "").startswith("NonSemantic.")
        return False

    def _variable_type(self, variable: int) -> TensorType:
        pointer = look_up(self._variables, variable, "a variable")
        type = self._declarations.type(look_up(self._declarations.pointees, pointer, "a pointer type"))
        if not type.shape:
            raise InvalidGraphError(f"the graph's variable %{variable} is not a tensor")
        return type

    def _port(self, variable: int, type: TensorType) -> Port:
        set, binding = (
            self._decorations.get((variable, d)) for d in (Decoration.DESCRIPTOR_SET, Decoration.BINDING)
        )
        if set is None or binding is None:
            raise InvalidGraphError(f"the graph's variable %{variable} has no descriptor set and binding")
        return Port(set, binding, type.dtype.numpy, type.shape)

    def _position(self, id: int, count: int) -> int:
        position: int = self._attribute(Attribute("index"), id)
        if not 0 <= position < count:
            raise InvalidGraphError(f"the graph uses input or output {position} of {count}")
        return position

    def _attribute(self, attribute: Attribute, id: int) -> Any:
        name = attribute.name
        if id in self._values and not self._values[id].is_constant:
            raise UnsupportedGraphError(f"the operand '{name}' must be a constant")
        array = self._declarations.array(id)
        is_list, is_real = attribute.kind is Kind.LIST, attribute.kind is Kind.NUMBER
        if array.size > (2 * MAX_RANK if is_list else 1) or not (is_real or array.dtype.kind in "bi"):
            raise InvalidGraphError(f"the operand '{name}' cannot be {array.dtype}{list(array.shape)}")
        numbers = tuple(map(int if array.dtype.kind in "bi" else float, array.flat))
        if attribute.choices is not None and numbers[0] not in attribute.choices:
            raise InvalidGraphError(f"{numbers[0]} is not a value of '{name}'")
        return numbers if is_list else numbers[0]

    def _read_operator(self, type_id: int, id: int, set_name: str, number: int, operands: list[int]) -> None:
        if set_name not in INSTRUCTION_SETS:
            raise UnsupportedGraphError(
                f"the graph uses the instruction set {set_name!r}; "
                f"only {' and '.join(INSTRUCTION_SETS)} are supported"
            )
        if number not in INSTRUCTION_SETS[set_name]:
            raise UnsupportedGraphError(f"{set_name} has no instruction {number}")
        operator = INSTRUCTION_SETS[set_name][number]
        name, count = operator.name, len(operands) - len(operator.attributes)
        if count < 1 or operator.operand_count not in (None, count):
            raise InvalidGraphError(f"{name} cannot have {len(operands)} operands")
        try:
            # Once the attributes are taken out, the tensors remain.
            attributes = {
                each.name: self._attribute(each, operands.pop(each.after)) for each in operator.attributes
            }
        except CompileError as error:
            raise type(error)(f"{name}: {error}") from None
        inputs = tuple(look_up(self._values, operand, "a tensor") for operand in operands)
        if operator.parameters is not None and any(len(x.shape) > 1 for x in inputs[operator.parameters :]):
            raise InvalidGraphError(f"{name} takes its zero points, scales and other parameters at rank 1")

        def node(type_id: int) -> Node:
            type = self._declarations.type(type_id)
            if not type.shape or not all(operand.shape for operand in inputs):
                raise InvalidGraphError(f"{name} takes and yields tensors, not scalars")
            return Node(name, type.dtype, type.shape, inputs, attributes, origin=name)

        if operator.results == 2:
            members = look_up(self._declarations.structures, type_id, "a structure")
            if len(members) != 2:
                raise InvalidGraphError(f"{name} yields two tensors")
            self._pairs[id] = [
                replace(node(member), attributes={**attributes, "part": part})
                for part, member in enumerate(members)
            ]
        else:
            self._values[id] = node(type_id)
