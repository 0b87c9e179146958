"""A session with its buffers and commands prepared, which is leased to one batch at a time."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vgfserve.protocol.tensors import Shapes
from vgfserve.runtime import CompiledExecution, Session, hosting

# Copies of this size are left to NumPy, which releases the GIL, and kept off the event loop.
# For smaller ones, handing the GIL over would cost more than the copy.
LARGE_COPY_BYTES = 1 << 20


class Slot:
    def __init__(
        self, compiled: CompiledExecution, method: str, size: int, shapes: Shapes, *, profile: bool = False
    ) -> None:
        """Blocks, and compiles if need be. With `profile`, it times each step."""
        self.size = size
        self.build_seconds = 0.0
        self._steps = hosting.outline(compiled.workload, method)
        self._session = Session(compiled.context, compiled)
        try:
            self.execution = self._session.stage(
                batch=size,
                input_shapes=dict(shapes) or None,
                method=method,
                profile=profile,
                timestamps=profile,
            )
            self.traits = hosting.traits(compiled, method)
        except BaseException:
            self._session.close()
            raise
        # The event loop does the polling. A thread that polled would contend with it for the GIL.
        self.execution.poll_seconds = 0
        # Otherwise a run must be told which of its rows are padding.
        self.ignores_padding = not (self.traits.uses_state or self.traits.has_checks)
        self.is_long = hosting.is_long(compiled, self.execution.plan)
        self.has_run = False
        self._inputs, self._outputs = _dense(self.execution.inputs), _dense(self.execution.outputs)
        self.output_row_bytes = {name: array[:1].nbytes for name, array in self.execution.outputs.items()}

    def write(self, name: str, row: int, row_bytes: int, source: memoryview) -> None:
        if (dense := self._inputs.get(name)) is None:
            rows = self.execution.inputs[name][row : row + len(source) // row_bytes]
            rows[...] = np.ndarray(rows.shape, rows.dtype, source)
        else:
            _copy(dense[row * row_bytes : row * row_bytes + len(source)], source)

    def read(self, name: str, row: int, row_bytes: int, target: memoryview) -> None:
        if (dense := self._outputs.get(name)) is None:
            rows = self.execution.outputs[name][row : row + len(target) // row_bytes]
            np.ndarray(rows.shape, rows.dtype, target)[...] = rows
        else:
            _copy(target, dense[row * row_bytes : row * row_bytes + len(target)])

    def start_on_zeros(self) -> None:
        """For a slot that has not run yet, whose inputs are still zeros. All its rows are padding."""
        sizes = enumerate(step.push_constant_bytes for step in self._steps)
        self.execution.submit({index: bytes(size) for index, size in sizes if size}, rows=0)

    def close(self) -> None:
        self._inputs.clear()
        self._outputs.clear()
        self._session.close()


def _dense(arrays: Mapping[str, NDArray[Any]]) -> dict[str, memoryview]:
    """The bytes of those that have no padding."""
    return {
        name: array.reshape(-1).view(np.uint8).data
        for name, array in arrays.items()
        if array.flags.c_contiguous
    }


def _copy(target: memoryview, source: memoryview) -> None:
    if len(source) < LARGE_COPY_BYTES:
        target[:] = source
    else:
        np.copyto(np.asarray(target), np.asarray(source))
