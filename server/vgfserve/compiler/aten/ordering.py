"""Sorts and scans, and what they are needed for: deterministic writes through indices that repeat.

Each takes a number of kernels that grows with the logarithm of the length, and memory in proportion to it.
"""

from collections.abc import Callable

from vgfserve.compiler.aten.rows import NOWHERE, counting, gather_lines, gather_rows, scatter_rows
from vgfserve.compiler.aten.tensor import Scalar, Tensor, elementwise, full, maximum, where
from vgfserve.compiler.build import divide_up, round_up
from vgfserve.compiler.element_types import INT32, INT64
from vgfserve.compiler.ir import Node

Combine = Callable[[Tensor, Tensor], Tensor]  # associative

_FIRST_RUN = 32  # up to so many keys are sorted by comparing all their pairs
_MOST_PAIRS = 1 << 22  # up to this, comparing all pairs costs less than the kernels that it saves
_LEAST_BLOCK = 16  # below this, choosing among blocks first saves too little
_SCAN_RADIX = 8  # terms that one kernel of a scan combines
_WORD = 1 << 32
_PADDING = INT64.limits[1]  # a key above all others


def argsort(lines: Tensor, count: int, *, descending: bool = False) -> Tensor:
    """Where the first `count` of each line are, as int32. Equal values keep their order; NaN is greatest."""
    length = lines.shape[1]

    def by(keys: Tensor, count: int) -> Tensor:
        # With its position in the low word, each key is unique, and says where it came from.
        ranked = (~keys if descending else keys).to(INT64) * _WORD + counting(length).to(INT64)
        return _least(ranked, count).to(INT32)

    if lines.dtype is not INT64:
        return by(
            elementwise("ORDINAL", lines, dtype=INT32) if lines.dtype.is_float else lines.to(INT32), count
        )
    by_low_word = by((lines + _WORD // 2).to(INT32), length)
    high_words = _shifted_right(gather_lines(lines, by_low_word), 32)
    return gather_lines(by_low_word, by(high_words.to(INT32), count))


def _least(keys: Tensor, count: int) -> Tensor:
    """A long line's least few all lie in the blocks with the least minima, so only those are sorted."""
    lines, length = keys.shape
    if count == 1:
        return keys.reduce("REDUCE_MIN", 1)
    bits = (length // count).bit_length() // 2
    if 1 << bits >= _LEAST_BLOCK:
        blocks = keys.window(1, 0, round_up(length, 1 << bits), _PADDING).reshape(lines, -1, 1 << bits)
        positions = _merge_sort(blocks.reduce("REDUCE_MIN", 2).reshape(lines, -1), count).to(INT32)
        keys = gather_rows(blocks, _shifted_right(positions, bits)).reshape(lines, -1)
    return _merge_sort(keys, count)


def _shifted_right(x: Tensor, bits: int) -> Tensor:
    return elementwise("ARITHMETIC_RIGHT_SHIFT", x, bits, round=0)


def _merge_sort(keys: Tensor, count: int) -> Tensor:
    """Of each line's int64 keys. A run keeps only its first `count`."""
    lines, length = keys.shape
    run = min(length, _FIRST_RUN, 1 << max(1, (_MOST_PAIRS // keys.size).bit_length()))
    keys = keys.window(1, 0, round_up(length, run), _PADDING).reshape(-1, 1, run)
    ranks = (keys < keys.reshape(-1, run, 1)).to(INT32).reduce("REDUCE_SUM", 2).reshape(-1, 1, run)
    places = counting(min(run, count)).reshape(-1, 1)
    runs = where(ranks >= places, keys, _PADDING).reduce("REDUCE_MIN", 2).reshape(lines, -1, places.size)
    while runs.shape[1] > 1:
        pairs, run = divide_up(runs.shape[1], 2), runs.shape[2]
        paired, kept = runs.window(1, 0, 2 * pairs, _PADDING).reshape(-1, 2, run), min(2 * run, count)
        merged = Node("MERGE", INT64, (lines * pairs, kept), (paired.node,), {"kept": kept})
        runs = Tensor.of(merged).reshape(lines, pairs, kept)
    return runs.reshape(lines, count)


def scan(x: Tensor, combine: Combine, neutral: Scalar = 0, *, segments: Tensor | None = None) -> Tensor:
    """Combines each row of [N, W, C] with all those before it.

    With `segments`, int32 [N or 1, W], it starts anew wherever they change, and needs no `neutral`.
    """
    length, reach = x.shape[1], 1
    labels = None if segments is None else segments.unsqueeze(-1)
    while reach < length:
        total = x
        for shift in range(reach, min(length, reach * _SCAN_RADIX), reach):
            wider = combine(x.window(1, -shift, length, neutral), total)
            if labels is not None:
                wider = where(labels.window(1, -shift, length, NOWHERE).equals(labels), wider, total)
            total = wider
        x, reach = total, reach * _SCAN_RADIX
    return x


def true_before(mask: Tensor) -> tuple[Tensor, Tensor]:
    """For each of a mask's elements, how many before it are true; and how many are in all."""
    flags = mask.to(INT32).reshape(1, -1, 1)
    counts = scan(flags, Tensor.__add__)
    return (counts - flags).reshape(1, -1), counts.window(1, mask.size - 1, 1).reshape()


def owners(starts: Tensor, ends: Tensor, length: int) -> Tensor:
    """For each of `length` positions, the number of its range. The ranges are int32 [1, R], and adjoin."""
    firsts, numbers = where(ends > starts, starts, NOWHERE), counting(starts.size).reshape(1, -1, 1)
    return scan(scatter_rows(full((1, length, 1), 0, INT32), firsts, numbers), maximum).reshape(1, length)


def write_rows(x: Tensor, index: Tensor, updates: Tensor) -> Tensor:
    """As `scatter_rows`, but an index may repeat. Its last update then wins, as on PyTorch's CPU."""
    lines, count = index.shape
    if count > 1 and lines * count * count > _MOST_PAIRS:
        index, updates = _sorted(index, updates.expand(x.shape[0], count, x.shape[2]))
        index = _last_of_each(index)
    elif count > 1:
        index = where(_is_repeated_later(index), NOWHERE, index)
    return scatter_rows(x, index, updates)


def _is_repeated_later(index: Tensor) -> Tensor:
    positions = counting(index.shape[1])
    is_repeat = index.unsqueeze(1).equals(index.unsqueeze(2)) & (positions > positions.reshape(-1, 1))
    return is_repeat.reduce("REDUCE_ANY", 2).reshape(*index.shape)


def combine_rows(x: Tensor, index: Tensor, updates: Tensor, combine: Combine) -> Tensor:
    """As `scatter_rows`, but each row is combined with all of its updates."""
    index, totals = combine_repeats(index, updates, combine)
    return scatter_rows(x, index, combine(gather_rows(x, index).to(totals.dtype), totals).to(x.dtype))


def combine_repeats(index: Tensor, updates: Tensor, combine: Combine) -> tuple[Tensor, Tensor]:
    """Indices that do not repeat, and for each the combination of all its updates."""
    if index.shape[1] <= 1:
        return index, updates
    index, updates = _sorted(index, updates)
    return _last_of_each(index), scan(updates, combine, segments=index)


def _sorted(index: Tensor, updates: Tensor) -> tuple[Tensor, Tensor]:
    order = argsort(index, index.shape[1])
    return gather_lines(index, order), gather_rows(updates, order)


def _last_of_each(index: Tensor) -> Tensor:
    return where(index.equals(index.window(1, 1, index.shape[1], NOWHERE)), NOWHERE, index)
