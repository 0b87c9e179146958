"""Filling device memory from the host, off the hot path."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from vgfserve.gpu.commands import Recorder
from vgfserve.gpu.device import Device, temporary
from vgfserve.gpu.memory import Need, Span, allocate_spans
from vgfserve.gpu.submission import run_once

_STAGING_BYTES = 1 << 24  # so that a large model does not need its size again in host memory


def upload(device: Device, contents: Sequence[tuple[Span, Callable[[], bytes | memoryview]]]) -> None:
    """Fills each span with what its function returns, which is called only when its turn comes."""
    total = sum(span.size for span, _ in contents)
    with temporary(device) as scope:
        [staging] = allocate_spans(scope, [Need(min(total, _STAGING_BYTES))], host=True)
        copies: list[tuple[Span, Span]] = []
        used = 0
        for span, read in contents:
            for start, piece in _pieces(read()):
                if used + piece.size > staging.size:
                    run_once(device, partial(_copy_all, copies))
                    copies, used = [], 0
                source = staging.part(used, piece.size)
                source.mapped[:] = piece
                copies.append((source, span.part(start, piece.size)))
                used += piece.size
                del piece  # or it would stay in memory beside the next span's data
        run_once(device, partial(_copy_all, copies))


def _pieces(data: bytes | memoryview) -> Iterator[tuple[int, NDArray[np.uint8]]]:
    for start in range(0, len(data), _STAGING_BYTES):
        yield start, np.frombuffer(data, np.uint8)[start : start + _STAGING_BYTES]


def _copy_all(copies: Sequence[tuple[Span, Span]], recorder: Recorder) -> None:
    for source, destination in copies:
        recorder.copy(source, destination)
