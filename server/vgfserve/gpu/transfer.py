"""Filling device memory from the host, off the hot path."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from vgfserve.gpu.commands import Recorder
from vgfserve.gpu.device import Device, temporary
from vgfserve.gpu.memory import Need, Span, allocate_spans
from vgfserve.gpu.submission import run_once

_STAGING_BYTES = 1 << 26  # so that a large model does not need its size again in host memory


def upload(device: Device, contents: Sequence[tuple[Span, bytes | memoryview]]) -> None:
    total = sum(len(data) for _, data in contents)
    with temporary(device) as scope:
        [staging] = allocate_spans(scope, [Need(min(total, _STAGING_BYTES))], host=True)
        copies: list[tuple[Span, Span]] = []
        used = 0
        for span, data in contents:
            for start in range(0, len(data), _STAGING_BYTES):
                piece = np.frombuffer(data, np.uint8)[start : start + _STAGING_BYTES]
                if used + piece.size > staging.size:
                    run_once(device, partial(_copy_all, copies))
                    copies, used = [], 0
                source = staging.part(used, piece.size)
                source.mapped[:] = piece
                copies.append((source, span.part(start, piece.size)))
                used += piece.size
        run_once(device, partial(_copy_all, copies))


def _copy_all(copies: Sequence[tuple[Span, Span]], recorder: Recorder) -> None:
    for source, destination in copies:
        recorder.copy(source, destination)
