"""Schedules kernels in which each thread computes a few neighbouring elements by itself."""

import itertools
import math
from collections.abc import Iterator

from vgfserve.compiler.build import divide_up, round_up
from vgfserve.compiler.element_types import ElementType
from vgfserve.compiler.groups import Group
from vgfserve.compiler.ir import Node, Shape
from vgfserve.compiler.operators import Trait, has_trait
from vgfserve.compiler.schedule.scheduler import Scheduler
from vgfserve.compiler.schedule.schedules import (
    MAX_WINDOW_LANES,
    MapSchedule,
    OverwriteSchedule,
    ScatterSchedule,
    WindowSchedule,
)
from vgfserve.compiler.target import WIDEST_ACCESS, Target

_THREADS = 128
_MAX_LANES = 16
_MAX_UNROLLED_ELEMENTS = 400
_SMALL_WINDOW = 9  # taps, whose loads a driver starts together by itself
_PRELOADED_BYTES = 800  # of a thread's registers
_STRIP_LANES = 4  # more take so many registers that too few threads run at once
_STRIP_WIDTHS = range(4, 8)  # wider ones pay only for large windows
_MAX_COLUMNS = 16
_MAX_STRIP_TAPS = 256
_PROPOSALS = [MapSchedule(*pair) for pair in itertools.product((1, 2, 3, 4, 8, 16), (8, 32, 100, 128, 256))]


class MapScheduler(Scheduler[MapSchedule]):
    kind = MapSchedule
    path = MapSchedule.path

    def choose(self) -> MapSchedule:
        root = self.group.root
        lanes = _lanes(root.shape, root.dtype, self.target, _MAX_LANES, spans_rows=True)
        return _with_threads(_whole_words(lanes, root.size, root.dtype), root.size, self.target)

    def _proposals(self) -> Iterator[MapSchedule]:
        return iter(_PROPOSALS)

    def _faults(self, schedule: MapSchedule) -> Iterator[str]:
        yield from _lane_faults(schedule, self.group.root.size, _MAX_LANES)
        yield from self._workgroup_faults(schedule.threads)


class WindowScheduler(Scheduler[WindowSchedule]):
    kind = WindowSchedule
    path = WindowSchedule.path

    def __init__(self, group: Group, target: Target) -> None:
        super().__init__(group, target)
        assert group.anchor is not None
        self._window = group.anchor
        self._kernel: Shape = group.anchor["kernel"] if has_trait(group.anchor, Trait.SLIDES) else (1, 1)

    def choose(self) -> WindowSchedule:
        spread = _anchored(self.group.root.shape, self.group.root.dtype, self.target)
        is_large = math.prod(self._kernel) > _SMALL_WINDOW
        if (columns := self._strip_width()) > 1:
            taps = self._kernel[1]
            return WindowSchedule(_STRIP_LANES, spread.threads, taps, columns, taps if is_large else 1)
        if is_large and not self.target.is_cpu and self._is_short_of_threads(spread.lanes):
            return self._preloading(spread)
        return WindowSchedule(
            spread.lanes, spread.threads, self._most_taps(_MAX_UNROLLED_ELEMENTS // spread.lanes)
        )

    def _strip_width(self) -> int:
        """Windows that overlap by half or more share their loads, if that leaves enough threads."""
        window, target = self._window, self.target
        if (
            target.is_cpu
            or not self._has_strips()
            or self.group.transposes
            or window.shape[-1] % _STRIP_LANES
        ):
            return 1
        overlapping, width = self._kernel[1] // window["stride"][1], window.shape[-2]
        if overlapping < 2 or window.attributes.get("dilation", (1, 1))[1] > 1:
            return 1
        threads_across = divide_up(target.threads_to_fill // 4, window.size // width // _STRIP_LANES)
        widest = min(width, max(_STRIP_WIDTHS[-1], 2 * overlapping), _MAX_COLUMNS)
        widths = [
            each for each in range(_STRIP_WIDTHS[0], widest + 1) if divide_up(width, each) >= threads_across
        ]
        # A strip's weights and margins cost about as much as two more pixels.
        return min(widths, key=lambda each: divide_up(width, each) * (each + 2), default=1)

    def _is_short_of_threads(self, lanes: int) -> bool:
        return self.group.root.size <= lanes * self.target.threads_to_fill

    def _preloading(self, spread: MapSchedule) -> WindowSchedule:
        """With too few threads to hide the latency of memory, each starts as many loads as it can hold."""
        narrowest = min(x.dtype.size for x in (self.group.root, *self._window.inputs))
        lanes = math.gcd(spread.lanes, max(2, 4 // narrowest))
        tap_bytes = sum(max(4, lanes * x.dtype.size) for x in self._window.inputs)
        taps = self._most_taps(_PRELOADED_BYTES // tap_bytes)
        return WindowSchedule(lanes, spread.threads, taps, preloaded=taps)

    def _most_taps(self, limit: int) -> int:
        return next((taps for taps in self._unrollings() if taps <= limit), 1)

    def _unrollings(self) -> tuple[int, ...]:
        """The whole window, one of its rows, or one tap."""
        rows, columns = self._kernel
        return tuple(dict.fromkeys((rows * columns, columns, 1)))

    def _has_strips(self) -> bool:
        return 1 < math.prod(self._kernel) <= _MAX_STRIP_TAPS and self._window.size == self.group.root.size

    def _proposals(self) -> Iterator[WindowSchedule]:
        for spread, unroll, columns in itertools.product(_PROPOSALS, self._unrollings(), (1, 2, 4, 7)):
            for preloaded in dict.fromkeys((1, unroll)):
                yield WindowSchedule(spread.lanes, spread.threads, unroll, columns, preloaded)

    def _faults(self, schedule: WindowSchedule) -> Iterator[str]:
        yield from _lane_faults(schedule, self.group.root.size, MAX_WINDOW_LANES)
        yield from self._workgroup_faults(schedule.threads)
        if math.gcd(schedule.unroll, math.prod(self._kernel)) % schedule.preloaded:
            yield "'preloaded' must divide 'unroll' and the number of taps"
        if schedule.columns == 1:
            return
        if not self._has_strips():
            yield f"'columns' needs a sliding window of at most {_MAX_STRIP_TAPS} taps that fills the result"
        elif schedule.columns > (widest := min(self._window.shape[-2], _MAX_COLUMNS)):
            yield f"'columns' may be at most {widest}"
        elif self._window.shape[-1] % schedule.lanes:
            yield f"with 'columns', 'lanes' must divide the {self._window.shape[-1]} channels"


class OverwriteScheduler(Scheduler[OverwriteSchedule]):
    kind = OverwriteSchedule
    path = OverwriteSchedule.path

    def choose(self) -> OverwriteSchedule:
        spread = _over_updates(self.group.root, self.target)
        return OverwriteSchedule(spread.lanes, spread.threads)

    def _proposals(self) -> Iterator[OverwriteSchedule]:
        return (OverwriteSchedule(spread.lanes, spread.threads) for spread in _PROPOSALS)

    def _faults(self, schedule: OverwriteSchedule) -> Iterator[str]:
        updates = self.group.root.inputs[2]
        yield from _lane_faults(schedule, updates.shape[-1], _MAX_LANES)  # a thread keeps to one row
        yield from self._workgroup_faults(schedule.threads)


class ScatterScheduler(Scheduler[ScatterSchedule]):
    kind = ScatterSchedule
    path = ScatterSchedule.path

    def choose(self) -> ScatterSchedule:
        root = self.group.root
        copy = _anchored(root.shape, root.dtype, self.target)
        return ScatterSchedule(copy, _over_updates(root, self.target))

    def _proposals(self) -> Iterator[ScatterSchedule]:
        return itertools.starmap(ScatterSchedule, itertools.product(_PROPOSALS, repeat=2))

    def _faults(self, schedule: ScatterSchedule) -> Iterator[str]:
        root = self.group.root
        yield from _lane_faults(schedule.copy, root.size, _MAX_LANES)
        yield from _lane_faults(schedule.overwrite, root.shape[-1], _MAX_LANES)  # a thread keeps to one row
        yield from self._workgroup_faults(max(schedule.copy.threads, schedule.overwrite.threads))


def _lanes(shape: Shape, dtype: ElementType, target: Target, most: int, *, spans_rows: bool = False) -> int:
    """As many as stay within a row. With `spans_rows`, a thread may take several whole rows instead."""
    is_large = math.prod(shape) >= 8 * target.threads_to_fill
    preferred = min(WIDEST_ACCESS // dtype.size, most if is_large else 4)
    lanes = math.gcd(shape[-1], preferred)
    if spans_rows and lanes == shape[-1] and lanes * dtype.size >= 4:
        return math.gcd(math.prod(shape), preferred)
    return lanes


def _whole_words(lanes: int, size: int, dtype: ElementType) -> int:
    """Storing whole words matters more than staying in a row."""
    return lanes if lanes * dtype.size >= 4 else math.gcd(size, 4 // dtype.size)


def _with_threads(lanes: int, size: int, target: Target) -> MapSchedule:
    needed = round_up(size // lanes, target.subgroup_size)
    return MapSchedule(lanes, min(_THREADS, target.max_workgroup_size, needed))


def _anchored(shape: Shape, dtype: ElementType, target: Target) -> MapSchedule:
    """For a kernel that does more for each element than a plain map does."""
    size, lanes = math.prod(shape), _lanes(shape, dtype, target, MAX_WINDOW_LANES)
    return _with_threads(_whole_words(lanes, size, dtype), size, target)


def _over_updates(scatter: Node, target: Target) -> MapSchedule:
    updates = (scatter.shape[0], *scatter.inputs[2].shape[1:])
    return _with_threads(_lanes(updates, scatter.dtype, target, MAX_WINDOW_LANES), math.prod(updates), target)


def _lane_faults(schedule: MapSchedule, size: int, most: int) -> Iterator[str]:
    if size % schedule.lanes or schedule.lanes > most:
        yield f"'lanes' must divide {size} elements, and be at most {most}"
