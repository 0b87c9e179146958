"""Orders kernels into waves, and places their intermediate tensors so that memory is reused."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vgfserve.compiler.buffers import Buffer
from vgfserve.compiler.target import Target


class Access(NamedTuple):
    reads: Sequence[Buffer]
    writes: Sequence[Buffer]


class Block(NamedTuple):
    size: int
    first_wave: int
    last_wave: int


class Place(NamedTuple):
    buffer: int
    offset: int


def assign_waves(accesses: Sequence[Access]) -> list[int]:
    """Each kernel's earliest wave. Those of one wave are independent, so barriers lie only between waves."""
    written: dict[Buffer, int] = {}
    read: dict[Buffer, int] = {}  # state is overwritten, so its writers also wait for the readers before them
    waves = []
    for reads, writes in accesses:
        earlier = [written.get(each, -1) for each in (*reads, *writes)] + [read.get(x, -1) for x in writes]
        waves.append(1 + max(earlier))
        written |= dict.fromkeys(writes, waves[-1])
        read |= {each: max(waves[-1], read.get(each, -1)) for each in reads}
    return waves


def place_blocks(blocks: Sequence[Block], target: Target, *, reuse: bool) -> tuple[list[Place], list[int]]:
    """A place for each block, and the size of each buffer. Large blocks go first, into the lowest gap."""
    alignment = max(target.binding_alignment, 256)  # whole cache lines also keep the widest loads aligned
    # Each block is compared with all the others, so these are arrays.
    sizes, first_waves, last_waves = np.array(blocks, np.int64).reshape(-1, 3).T.copy()
    buffers, offsets = np.full(len(blocks), -1), np.zeros(len(blocks), np.int64)
    buffer_sizes: list[int] = []
    for number in sorted(range(len(blocks)), key=lambda i: -blocks[i].size):
        block = blocks[number]
        is_rival = (first_waves <= block.last_wave) & (last_waves >= block.first_wave) if reuse else True
        for index in range(len(buffer_sizes)):
            rivals = np.flatnonzero(is_rival & (buffers == index))
            offset = _lowest_gap(block.size, offsets[rivals], sizes[rivals], alignment)
            if offset + block.size <= target.max_buffer_bytes:
                break
        else:
            index, offset = len(buffer_sizes), 0
            buffer_sizes.append(0)
        buffers[number], offsets[number] = index, offset
        buffer_sizes[index] = max(buffer_sizes[index], offset + block.size)
    return list(map(Place, buffers.tolist(), offsets.tolist())), buffer_sizes


def _lowest_gap(size: int, offsets: NDArray[np.int64], sizes: NDArray[np.int64], alignment: int) -> int:
    """The first aligned offset with room for `size` bytes among ranges that may overlap."""
    order = np.argsort(offsets, kind="stable")
    ends = (offsets + sizes + -(offsets + sizes) % alignment)[order]
    starts = np.maximum.accumulate(np.append(0, ends))  # of the gap before each range, and after the last
    return int(starts[np.append(starts[:-1] + size <= offsets[order], True).argmax()])
