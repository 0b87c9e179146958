"""A session with its buffers and commands prepared, which is leased to one batch at a time."""

import numpy as np

from vgfserve.protocol.tensors import Payload, Shapes
from vgfserve.runtime import CompiledExecution, Session, hosting

# Copies of this size are left to NumPy, which releases the GIL, and kept off the event loop.
# For smaller ones, handing the GIL over would cost more than the copy.
LARGE_COPY_BYTES = 1 << 20


class Slot:
    def __init__(self, compiled: CompiledExecution, method: str, size: int, shapes: Shapes) -> None:
        """Blocks, and compiles if need be."""
        self.size = size
        self.build_seconds = 0.0
        self._steps = hosting.outline(compiled.workload, method)
        self._session = Session(compiled.context, compiled)
        try:
            self.execution = self._session.stage(
                batch=size, input_shapes=dict(shapes) or None, method=method, timestamps=False
            )
            self.traits = hosting.traits(compiled, method)
        except BaseException:
            self._session.close()
            raise
        # The event loop does the polling. A thread that polled would contend with it for the GIL.
        self.execution.poll_seconds = 0
        # Otherwise a run must be told which of its rows are padding.
        self.ignores_padding = not (self.traits.uses_state or self.traits.has_checks)
        self._dense = {
            name: array.reshape(-1).view(np.uint8).data
            for name, array in self.execution.inputs.items()
            if array.flags.c_contiguous
        }

    def write(self, name: str, row: int, row_bytes: int, data: Payload) -> None:
        dense, start = self._dense.get(name), row * row_bytes
        if dense is None:
            target = self.execution.inputs[name][row : row + len(data) // row_bytes]
            target[...] = np.frombuffer(b"".join(data.pieces), target.dtype).reshape(target.shape)
            return
        for piece in data.pieces:
            end = start + len(piece)
            if end - start < LARGE_COPY_BYTES:
                dense[start:end] = piece
            else:
                np.copyto(np.asarray(dense[start:end]), np.frombuffer(piece, np.uint8))
            start = end

    def start_on_zeros(self) -> None:
        """For a slot that has not run yet, whose inputs are still zeros. All its rows are padding."""
        sizes = enumerate(step.push_constant_bytes for step in self._steps)
        self.execution.submit({index: bytes(size) for index, size in sizes if size}, rows=0)

    def close(self) -> None:
        self._dense.clear()
        self._session.close()
