"""Running on NumPy arrays: checks them, picks a batch size, and passes them through a staged execution."""

from collections import OrderedDict, defaultdict
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from vgfserve.gpu.device import Scope
from vgfserve.runtime._build.variant_cache import VariantCache
from vgfserve.runtime._errors import InvalidInputError, UsageError
from vgfserve.runtime._execute.slots import StateSlot
from vgfserve.runtime._execute.staged import StagedExecution
from vgfserve.runtime._workload.model import Definition
from vgfserve.runtime._workload.resources import Shape
from vgfserve.runtime._workload.workload import (
    PushConstants,
    Workload,
    checked_push_constants,
    definition_of,
    method_named,
)
from vgfserve.signatures import argument_fault, check_inputs, describe_signature

Results = tuple[NDArray[Any], ...]
Stage = Callable[[Definition, int, Mapping[str, Shape]], StagedExecution]
_Executions = OrderedDict[tuple[int, tuple[Shape, ...]], StagedExecution]  # by batch size and shapes

_LARGEST_BATCH = 32
_KEPT_EXECUTIONS = 4  # for each method


class ArrayRunner:
    """One session's. It keeps the executions that were used last."""

    def __init__(self, scope: Scope, workload: Workload, variants: VariantCache, stage: Stage) -> None:
        self._workload = workload
        self._variants = variants
        self._stage: Stage | None = stage
        self._kept: defaultdict[Definition, _Executions] = defaultdict(OrderedDict)
        scope.defer(self._close)

    def run(
        self, inputs: Mapping[str, ArrayLike], push_constants: PushConstants | None, timeout: float | None
    ) -> dict[str, NDArray[Any]]:
        arrays = {name: np.asarray(value) for name, value in inputs.items()}
        return self._prepare(definition_of(self._workload, None), arrays, push_constants, timeout, None)()

    def prepare_call(
        self,
        arguments: tuple[ArrayLike, ...],
        method: str,
        push_constants: PushConstants | None,
        timeout: float | None,
        slot: StateSlot | None,
    ) -> Callable[[], Results]:
        """Do all that can fail without touching any state, and return the rest."""
        definition = method_named(self._workload, method)
        wanted = definition.arguments
        arrays = [
            _as_argument(at, value, wanted[at].dtype if at < len(wanted) else None)
            for at, value in enumerate(arguments)
        ]
        if fault := argument_fault(arrays, wanted, may_batch=slot is None):
            signature = describe_signature(method, wanted, definition.results)
            raise InvalidInputError(f"{fault}; the method is {signature}")
        named = {each.name: array for each, array in zip(wanted, arrays, strict=True)}
        run = self._prepare(definition, named, push_constants, timeout, slot)
        return lambda: tuple(run().values())

    def _prepare(
        self,
        definition: Definition,
        arrays: Mapping[str, NDArray[Any]],
        push_constants: PushConstants | None,
        timeout: float | None,
        slot: StateSlot | None,
    ) -> Callable[[], dict[str, NDArray[Any]]]:
        rows, shapes = check_inputs(arrays, definition.arguments, InvalidInputError)
        pushed = checked_push_constants(definition, push_constants)
        batch = 1
        if rows and rows > 1:  # a power of two, so that few batch sizes are ever compiled
            largest = self._variants.largest_batch(definition) or _LARGEST_BATCH
            batch = min(1 << (rows - 1).bit_length(), largest, _LARGEST_BATCH)
        execution = self._execution(definition, batch, shapes)
        execution.wait(timeout)  # for a run that timed out earlier
        return partial(_run_rows, execution, arrays, rows, pushed, timeout, slot)

    def _execution(self, definition: Definition, batch: int, shapes: Mapping[str, Shape]) -> StagedExecution:
        if self._stage is None:
            raise UsageError("this Session is closed; create another")
        kept, key = self._kept[definition], (batch, tuple(shapes.values()))
        if key not in kept:
            if len(kept) == _KEPT_EXECUTIONS:
                kept.popitem(last=False)[1].close()
            kept[key] = self._stage(definition, batch, shapes)
        kept.move_to_end(key)
        return kept[key]

    def _close(self) -> None:
        """`stage` leads back to the session, a cycle that would keep the model's file until a collection."""
        self._stage = None


def _as_argument(position: int, value: ArrayLike, dtype: np.dtype[Any] | None) -> NDArray[Any]:
    """An array keeps its type, right or wrong. Python's numbers and lists have none, so they take `dtype`."""
    try:
        array = np.asarray(value)
    except (TypeError, ValueError) as error:
        raise InvalidInputError(f"argument {position} cannot be read as an array: {error}") from None
    is_plain = isinstance(value, int | float | list | tuple | range) and not isinstance(value, np.generic)
    if not is_plain or dtype is None or array.dtype == dtype or array.dtype.kind not in "biuf":
        return array
    with np.errstate(all="ignore"):
        converted = array.astype(dtype)
    # A float type rounds, as in torch.tensor, but must not overflow.
    lost = converted != array if dtype.kind in "biu" else np.isfinite(array) & ~np.isfinite(converted)
    if lost.any():
        raise InvalidInputError(f"argument {position} is {dtype}, which cannot hold {array[lost][0]}")
    return converted


def _run_rows(
    execution: StagedExecution,
    arrays: Mapping[str, NDArray[Any]],
    rows: int | None,
    pushed: Mapping[int, bytes],
    timeout: float | None,
    slot: StateSlot | None,
) -> dict[str, NDArray[Any]]:
    total, batch = rows or 1, execution.batch
    results = {name: np.empty((total, *out.shape[1:]), out.dtype) for name, out in execution.outputs.items()}
    for start in range(0, total, batch):
        count = min(batch, total - start)
        for name, array in arrays.items():
            execution.inputs[name][:count] = array if rows is None else array[start : start + count]
        if slot:
            execution.submit(pushed, sequences=[slot])
        else:
            execution.submit(pushed, rows=count)
        execution.wait(timeout)
        if failures := execution.failures():
            row = min(failures)
            raise failures[row] if rows is None else InvalidInputError(f"row {start + row}: {failures[row]}")
        for name, result in results.items():
            result[start : start + count] = execution.outputs[name][:count]
    return {name: result[0, ...] for name, result in results.items()} if rows is None else results
