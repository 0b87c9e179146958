"""An ExecuTorch program as methods and state. Only lowering a method reads its graphs."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from vgfserve import pte, vgf
from vgfserve.compiler.aten.delegates import Delegates, can_splice
from vgfserve.compiler.aten.matching import ADVICE, Certainty
from vgfserve.compiler.aten.narrowing import narrowed_operators
from vgfserve.compiler.aten.refusals import UnsupportedProgramError, missing_parts, untraceable
from vgfserve.compiler.aten.signature import argument_values, result_values, tensor_type
from vgfserve.compiler.aten.state import StateTable, StateTensor
from vgfserve.compiler.aten.steps import LoweredMethod, make_steps
from vgfserve.compiler.aten.tracing import Tracer
from vgfserve.compiler.aten.types import TensorType, declared
from vgfserve.compiler.errors import InvalidGraphError, UnsupportedGraphError
from vgfserve.compiler.options import UNLIMITED, Budget

MAX_METHODS = 64  # that run; each is built when the program is uploaded

_IGNORED_OPERAND = "a delegate ignores one of several like operands, and the file does not say which"


class ProgramMethod:
    """Its arguments and results are in PyTorch's order. Any whose type cannot run are left out."""

    def __init__(self, method: pte.Method, file: memoryview, state: StateTable, delegates: Delegates) -> None:
        self.name = method.name
        self._method = method
        self._file = file
        self._delegates = delegates
        self._uses = delegates.uses(method)
        self._state_table = state
        self._blockers = list(untraceable(method))  # after which no instruction can be followed
        self._arguments, self._results = argument_values(method), result_values(method)
        self.arguments = tuple(self._types(self._arguments, "argument"))
        self.results = tuple(self._types(self._results, "result"))
        self._state: dict[int, int] = {}
        try:
            self._state = {} if self._blockers else state.add(method)
        except UnsupportedGraphError as error:
            self._blockers.append(f"its state: {error}")

    @property
    def uses_state(self) -> bool:
        return bool(self._state)

    @property
    def assumes_operands(self) -> bool:
        return any(use.certainty is Certainty.ASSUMED for use in self._uses)

    def cutting_delegates(self) -> list[vgf.VgfFile]:
        """Those that will be steps of their own. It reads their tables, but not their graphs."""
        return [use.file for use in self._uses if not can_splice(use.file)]

    def lower(self, budget: Budget = UNLIMITED) -> LoweredMethod:
        """Raises an UnsupportedProgramError with all the reasons why it cannot run, if there are any."""
        reasons = [*self._blockers, *missing_parts(self._method)]
        if any(use.certainty is Certainty.UNKNOWN for use in self._uses):
            reasons.append(f"{_IGNORED_OPERAND}; {ADVICE}")
        if not (self._blockers or self._results or self._state):
            reasons.append("it has neither results nor state")
        if self._blockers:
            raise UnsupportedProgramError(self.name, reasons)
        try:
            tracer = Tracer(self._method, self._delegates, budget)
            trace = tracer.trace(self._arguments, self._results, self._state)
            if reasons or trace.refusals:
                raise UnsupportedProgramError(self.name, reasons + trace.refusals)
            if trace.results:  # without any, the method would be left with nothing to run
                roots = [*trace.results, *(check.is_bad.node for check in trace.checks)]
                roots += [node for cut in trace.cuts for node in cut.inputs]
                trace.updates = self._state_table.needed_updates(trace.updates, roots)
            return make_steps(trace, self.arguments + self.results, (self._file, self.name.encode()))
        except InvalidGraphError as error:
            raise _damage(self.name, error) from error

    def _types(self, indices: tuple[int, ...], side: str) -> Iterator[TensorType]:
        for position, index in enumerate(indices):
            value = self._method.values[index]
            try:
                yield tensor_type(value)
            except UnsupportedGraphError as error:
                self._blockers.append(f"{side} {position}: {error}")
                continue
            if isinstance(value, pte.Tensor) and not declared(value).size:
                self._blockers.append(f"{side} {position} has no elements; leave it out")


@dataclass(frozen=True)
class WholeProgram:
    methods: Mapping[str, ProgramMethod]
    state: tuple[StateTensor, ...]
    metadata: Mapping[str, tuple[Any, ...]]  # what the methods that only return numbers or text return
    warnings: tuple[str, ...]


def import_program(program: pte.Program) -> WholeProgram:
    """Raises a CompileError if the tables contradict each other, or exceed a limit."""
    names = [method.name for method in program.methods]
    if len(set(names)) < len(names):
        raise InvalidGraphError("the ExecuTorch program is damaged: two methods have one name")
    metadata = {
        method.name: tuple(method.values[index] for index in method.outputs)
        for method in program.methods
        if _is_metadata(method)
    }
    if len(names) - len(metadata) > MAX_METHODS:
        raise UnsupportedGraphError(
            f"the program has {len(names) - len(metadata)} methods; the limit is {MAX_METHODS}"
        )
    delegates = Delegates()
    state = StateTable(delegates)
    methods = {}
    for method in program.methods:
        try:
            if method.name not in metadata:
                methods[method.name] = ProgramMethod(method, program.data, state, delegates)
        except InvalidGraphError as error:
            raise _damage(method.name, error) from error
    warnings = [
        f"method {method.name!r:.100} has float64, but these operators compute in fp32 "
        f"unless their operands are constants: {', '.join(narrowed)}"
        for method in program.methods
        if (narrowed := narrowed_operators(method))
    ]
    warnings += [
        f"in method {name!r:.100}, {_IGNORED_OPERAND}. The one that the method overwrites is assumed; "
        f"to be certain, {ADVICE}"
        for name, each in methods.items()
        if each.assumes_operands
    ]
    if len(state.methods_with_unshared) > 1:
        warnings.append(
            f"the methods {', '.join(map(repr, state.methods_with_unshared))} each have state of their own, "
            "since the file does not name it; to share it, export with `emit_mutable_buffer_names=True`"
        )
    return WholeProgram(methods, tuple(state.tensors), metadata, tuple(warnings))


def _is_metadata(method: pte.Method) -> bool:
    plain = all(isinstance(method.values[index], int | float | str | None) for index in method.outputs)
    return plain and not (method.inputs or method.instructions)


def _damage(method: str, error: InvalidGraphError) -> InvalidGraphError:
    return InvalidGraphError(f"method {method!r:.100} of the ExecuTorch program is damaged: {error}")
