"""Follows a method's instructions once, and so turns them into nodes."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from vgfserve import pte, vgf
from vgfserve.compiler.aten import operators  # noqa: F401 (registers the lowerings)
from vgfserve.compiler.aten.complexes import is_complex, lower_complex
from vgfserve.compiler.aten.delegates import BACKEND, Delegates, Splicer, can_splice
from vgfserve.compiler.aten.promotion import convert
from vgfserve.compiler.aten.refusals import display_name
from vgfserve.compiler.aten.registry import LOWERINGS, Call, Check
from vgfserve.compiler.aten.signature import as_bits
from vgfserve.compiler.aten.state import tensors_in, works_in_place
from vgfserve.compiler.aten.tensor import Tensor
from vgfserve.compiler.aten.types import Declared, memory_order
from vgfserve.compiler.aten.values import Values
from vgfserve.compiler.aten.write_backs import write_backs
from vgfserve.compiler.contents import Facts
from vgfserve.compiler.errors import InvalidGraphError, UnsupportedGraphError
from vgfserve.compiler.ir import Node, in_dependency_order
from vgfserve.compiler.operators import Family, family
from vgfserve.compiler.options import Budget
from vgfserve.tracebacks import detached

MAX_NODES = 500_000  # whatever the budget: a small file can call one large delegate many times


@dataclass(frozen=True)
class Cut:
    """A delegate that is not spliced. Its `outputs` are INPUT nodes."""

    file: vgf.VgfFile
    inputs: tuple[Node, ...]
    outputs: tuple[Node, ...]


@dataclass
class Trace:
    facts: Facts = field(default_factory=dict)
    arguments: list[Node] = field(default_factory=list)
    results: list[Node] = field(default_factory=list)
    updates: dict[Node, Node] = field(default_factory=dict)  # by each STATE node
    checks: list[Check] = field(default_factory=list)
    cuts: list[Cut] = field(default_factory=list)
    refusals: list[str] = field(default_factory=list)  # if there are any, the rest means nothing


class Tracer:
    def __init__(self, method: pte.Method, delegates: Delegates, budget: Budget) -> None:
        self._method = method
        self._delegates = delegates
        self._budget = budget
        self._trace = trace = Trace()
        self._values = Values(method, trace.facts)
        self._splicer = Splicer(trace.facts, budget)
        self._known: set[Node] = set()

    def trace(self, arguments: Sequence[int], results: Sequence[int], state: Mapping[int, int]) -> Trace:
        """`state` maps values to their positions in the program's state."""
        trace, values = self._trace, self._values
        trace.arguments += map(self._argument, arguments, range(len(arguments)))
        leaves = {index: self._leaf("STATE", index, index=position) for index, position in state.items()}
        instructions = self._method.instructions
        last_copies = write_backs(self._method)
        for instruction in instructions[: len(instructions) - len(last_copies)]:
            self._budget.check_time()
            self._follow(instruction)
        with self._refusing("its results"):
            trace.results += map(self._result, results)
            # The exporter appends these to a graph without mutation, so each must see the old state.
            copies = [(copy.arguments[0], self._written_back(copy)) for copy in last_copies]
            for index, contents in copies:
                values.overwrite(index, contents)
            trace.updates |= {leaf: values.read(index).node for index, leaf in leaves.items()}
        return trace

    def _leaf(self, operator: str, value: int, /, **attributes: int) -> Node:
        type = self._values.declared(value, may_be_complex=True)
        node = Node(operator, type.dtype, type.shape or (1,), attributes=attributes)
        self._values.write(value, Tensor(node, type.shape))
        return node

    def _argument(self, index: int, position: int) -> Node:
        value = self._method.values[index]
        if not isinstance(value, int | float):
            return self._leaf("INPUT", index)
        # The export built this number into the graph, so any other would get a wrong answer.
        exported = as_bits(value)
        given = Tensor(Node("INPUT", exported.dtype, (1,)), ())
        differs = ~given.to(as_bits(0).dtype).equals(exported.to(as_bits(0).dtype))
        self._trace.checks.append(
            Check(differs, f"argument {position} must be {value}, as it was when exported")
        )
        return given.node

    def _result(self, index: int) -> Node:
        value = self._method.values[index]
        return (as_bits(value) if isinstance(value, int | float) else self._values.read(index)).node

    def _written_back(self, copy: pte.KernelCall) -> Tensor:
        type = self._values.declared(copy.arguments[0])
        return convert(self._values.read(copy.arguments[1]), type.dtype).expand(*type.shape)

    def _follow(self, instruction: pte.Instruction) -> None:
        match instruction:
            case pte.KernelCall(operator, arguments):
                written = list(tensors_in(self._method, arguments[-1:]))
                if operator in LOWERINGS:
                    with self._refusing(display_name(operator)):
                        self._lower(instruction, written)
                        return
            case pte.DelegateCall(delegate, arguments):
                written = list(tensors_in(self._method, arguments))
                if delegate.backend == BACKEND:
                    file, reads, writes, _ = self._delegates.use(self._method, instruction)
                    written = list(writes)
                    with self._refusing("a delegate"):
                        self._delegate(file, reads, writes)
                        return
        # The method is refused. Stand-ins for the results let the rest of it be checked.
        for index in written:
            with contextlib.suppress(UnsupportedGraphError):
                self._leaf("INPUT", index)

    @contextlib.contextmanager
    def _refusing(self, subject: str) -> Iterator[None]:
        try:
            yield
        except UnsupportedGraphError as error:
            self._trace.refusals.append(f"{subject}: {detached(error)}")
        except InvalidGraphError as error:
            raise InvalidGraphError(f"{subject}: {error}") from detached(error)

    def _lower(self, instruction: pte.KernelCall, written: Sequence[int]) -> None:
        values, lowering = self._values, LOWERINGS[instruction.operator]
        count = len(lowering.parameters)
        if len(instruction.arguments) <= count or not written:
            raise InvalidGraphError(f"it needs {count} arguments and a result")
        call = Call(instruction.operator, tuple(values.declared(x, may_be_complex=True) for x in written))
        if not any(type.size for type in call.results):
            return
        for index in tensors_in(self._method, instruction.arguments):
            type = values.declared(index, may_be_complex=True)
            self._budget.check_bytes(type.size * type.dtype.size, f"the tensor {type}")
        arguments = [values.argument(index) for index in instruction.arguments[:count]]
        lower = lower_complex if is_complex([arguments, call.results]) else lowering.apply
        results = lower(call, arguments)
        if len(results) != len(written):
            raise InvalidGraphError(f"it has {len(results)} results, not {len(written)}")
        name = display_name(call.operator)
        typed = [
            None if x is None else _as_declared(x, type)
            for x, type in zip(results, call.results, strict=True)
        ]
        named = self._adopt([*filter(None, typed), *(check.is_bad for check in call.checks)], name)
        self._trace.checks += [Check(named[is_bad], f"{name}: {message}") for is_bad, message in call.checks]
        for position, (index, x) in enumerate(zip(written, typed, strict=True)):
            contents = named[x] if x else f"result {position} of {name} is not supported; leave it unused"
            if works_in_place(call.operator) and position == 0:
                values.overwrite(instruction.arguments[0], contents)
                if values.table_entry(index).address == values.table_entry(instruction.arguments[0]).address:
                    values.share(index, instruction.arguments[0])
                    continue
            values.write(index, contents)

    def _delegate(self, file: vgf.VgfFile, reads: Sequence[int], writes: Sequence[int]) -> None:
        values = self._values
        inputs = [values.read(index).permute(*memory_order(values.table_entry(index))) for index in reads]
        orders = [memory_order(values.table_entry(index)) for index in writes]
        types = [
            Declared(type.dtype, tuple(type.shape[axis] for axis in order))
            for type, order in zip(map(values.declared, writes), orders, strict=True)
        ]
        if not (all(x.size for x in inputs) and all(type.size for type in types)):
            raise InvalidGraphError("it is passed an empty tensor")
        if can_splice(file):
            outputs = self._splicer.apply(file, inputs)
            self._count(in_dependency_order((x.node for x in outputs), self._is_new))
        else:
            outputs = [Tensor.of(Node("INPUT", type.dtype, type.shape or (1,))) for type in types]
            self._trace.cuts.append(Cut(file, *(tuple(x.node for x in side) for side in (inputs, outputs))))
        for index, x, type, order in zip(writes, outputs, types, orders, strict=True):
            if x.dtype is not type.dtype and not (x.dtype.is_integer and type.dtype.is_integer):
                raise InvalidGraphError(f"it gives {x} for {type}")
            values.write(index, x.to(type.dtype).reshape(*type.shape).permute(*np.argsort(order).tolist()))

    def _adopt(self, tensors: Sequence[Tensor], origin: str) -> dict[Tensor, Tensor]:
        """The same tensors, with the operator's name on the nodes that plans and messages should show."""
        roots = dict.fromkeys(x.node for x in tensors)
        named: dict[Node, Node] = {}
        for node in filter(self._is_new, in_dependency_order(roots, self._is_new)):
            if node.inputs:
                is_shown = node in roots or family(node) not in (Family.ELEMENTWISE, Family.VIEW)
                inputs = tuple(named.get(operand, operand) for operand in node.inputs)
                named[node] = replace(node, inputs=inputs, origin=origin if is_shown else None)
        self._count(list(named.values()))
        return {x: Tensor(named.get(x.node, x.node), x.shape) for x in tensors}

    def _is_new(self, node: Node) -> bool:
        return node not in self._known

    def _count(self, nodes: Sequence[Node]) -> None:
        self._known.update(node for node in nodes if node.inputs)
        self._budget.check_operators(len(self._known))
        Budget(max_operators=MAX_NODES).check_operators(len(self._known))


def _as_declared(x: Tensor, type: Declared) -> Tensor:
    if x.shape != type.shape or is_complex(x) != is_complex(type):
        raise InvalidGraphError(f"it gives {x}, but its result is declared as {type}")
    return convert(x, type.dtype)
