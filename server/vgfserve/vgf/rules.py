"""Internal: the rules for single values, which hold in a file and in a workload described without one.

Each check raises a VgfFormatError that begins with `owner`.
"""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence

from vgfserve.vgf._errors import VgfFormatError
from vgfserve.vgf._tables import PushConstantRange, SamplerConfig

MAX_RANK = 32
_FILTERS, _ADDRESS_MODES, _BORDER_COLORS = range(2), range(5), range(6)  # those of core Vulkan


def check_distinct(values: Iterable[Hashable], owner: str) -> None:
    for value, count in Counter(values).items():
        if count > 1:
            raise VgfFormatError(f"{owner} {value!r} appears {count} times")


def check_shape(shape: Sequence[int], strides: Sequence[int], owner: str) -> None:
    rank = len(shape)
    if rank > MAX_RANK:
        raise VgfFormatError(f"{owner} has {rank} dimensions; the limit is {MAX_RANK}")
    if any(size < -1 for size in shape):
        raise VgfFormatError(f"{owner} has a negative dimension in its shape {list(shape)}")
    if strides and len(strides) != rank:
        raise VgfFormatError(f"{owner} has {len(strides)} strides for {rank} dimensions")
    if any(stride < 0 for stride in strides):
        raise VgfFormatError(f"{owner} has a negative stride in {list(strides)}")


def check_sampler(sampler: SamplerConfig | None, owner: str) -> None:
    if sampler and not (
        sampler.min_filter in _FILTERS
        and sampler.mag_filter in _FILTERS
        and sampler.address_mode_u in _ADDRESS_MODES
        and sampler.address_mode_v in _ADDRESS_MODES
        and sampler.border_color in _BORDER_COLORS
    ):
        raise VgfFormatError(f"{owner} has an unknown filter, address mode or border in {sampler}")


def check_sparsity(dimension: int | None, shape: Sequence[int], owner: str) -> None:
    if dimension not in (None, *range(len(shape))):
        raise VgfFormatError(f"{owner}: sparsity dimension {dimension} is out of range")


def check_push_constant_ranges(ranges: Iterable[PushConstantRange], owner: str) -> None:
    for each in ranges:
        if each.size <= 0 or each.offset < 0 or each.offset % 4 or each.size % 4:
            raise VgfFormatError(
                f"{owner} has {each.size} bytes of push constants at offset {each.offset}; "
                "both must be multiples of 4, and the size above 0"
            )
