"""Orders kernels into waves, and places their intermediate tensors so that memory is reused."""

from collections.abc import Sequence
from typing import NamedTuple

from vgfserve.compiler.buffers import Buffer
from vgfserve.compiler.build import round_up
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
    places: dict[int, Place] = {}
    buffers: list[list[tuple[int, Block]]] = []
    for number in sorted(range(len(blocks)), key=lambda i: -blocks[i].size):
        block = blocks[number]
        for index, residents in enumerate([*buffers, []]):
            offset = _lowest_gap(block, residents, target.binding_alignment, reuse)
            if not residents or offset + block.size <= target.max_buffer_bytes:
                if not residents:
                    buffers.append(residents)
                residents.append((offset, block))
                places[number] = Place(index, offset)
                break
    sizes = [max(offset + block.size for offset, block in residents) for residents in buffers]
    return [places[number] for number in range(len(blocks))], sizes


def _lowest_gap(block: Block, residents: list[tuple[int, Block]], alignment: int, reuse: bool) -> int:
    rivals = sorted(
        (offset, other.size)
        for offset, other in residents
        if not reuse or (other.first_wave <= block.last_wave and block.first_wave <= other.last_wave)
    )
    start = 0
    for offset, size in rivals:
        if start + block.size <= offset:
            break
        # Whole cache lines also keep the widest loads aligned.
        start = max(start, round_up(offset + size, max(alignment, 256)))
    return start
