"""Schedulers that ask the cost model. Weights that are laid out for matrices suit several of them."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from vgfserve.compiler.errors import UnsupportedGraphError
from vgfserve.compiler.groups import Group
from vgfserve.compiler.schedule import costs
from vgfserve.compiler.schedule.product import Product
from vgfserve.compiler.schedule.scheduler import Scheduler
from vgfserve.compiler.schedule.schedules import Schedule
from vgfserve.compiler.schedule.tilings import Knobs, Tiling
from vgfserve.compiler.target import Target

T = TypeVar("T", bound=Tiling)


class Menu(NamedTuple, Generic[T]):
    """Legal tilings, and a row of `Knobs` for each. There are thousands, so they are costed as arrays."""

    tilings: NDArray[Any]
    knobs: NDArray[np.float64]

    @classmethod
    def of(cls, tilings: Sequence[T], knobs: Sequence[Knobs]) -> Menu[T]:
        return cls(np.array(tilings, object), np.array(knobs, np.float64).reshape(-1, len(Knobs._fields)))

    def columns(self) -> dict[str, costs.Column]:
        return dict(zip(Knobs._fields, self.knobs.T, strict=True))

    def only(self, is_kept: NDArray[np.bool_]) -> Menu[T]:
        return Menu(self.tilings[is_kept], self.knobs[is_kept])


class PathScheduler(Scheduler[T]):
    """For one path."""

    def __init__(self, group: Group, target: Target) -> None:
        super().__init__(group, target)
        self.product = Product(group)

    @abstractmethod
    def knobs(self, tiling: T) -> Knobs: ...

    def menu(self) -> Menu[T]:
        tilings = list(self.candidates())
        return Menu.of(tilings, list(map(self.knobs, tilings)))

    def facts(self) -> dict[str, Any]:
        """What the cost model knows besides the tiling."""
        device = {"multiprocessors": self.target.multiprocessors, "subgroup_size": self.target.subgroup_size}
        return {"operand": self.product.x.dtype.name, **device, **self.product.sizes()._asdict()}

    def estimates(self) -> tuple[NDArray[Any], costs.Column]:
        """The tilings, and each one's microseconds."""
        menu = self.menu()
        if not len(menu.tilings):
            return menu.tilings, np.empty(0)
        return menu.tilings, costs.estimate(self.path, self.facts() | menu.columns())

    def choose(self) -> T:
        chosen: T = _cheapest([self])
        return chosen


class FastestScheduler(Scheduler[Schedule]):
    """For whichever of several paths should be fastest."""

    def __init__(self, paths: Sequence[PathScheduler[Any]]) -> None:
        super().__init__(paths[0].group, paths[0].target)
        self.paths = paths
        self.path = paths[0].path

    def choose(self) -> Schedule:
        chosen: Schedule = _cheapest(self.paths)
        return chosen

    def _proposals(self) -> Iterator[Schedule]:
        return (schedule for path in self.paths for schedule in path.candidates())

    def _faults(self, schedule: Schedule) -> Iterator[str]:
        return self._path_of(schedule)._faults(schedule)

    def check(self, schedule: Schedule) -> None:
        self._path_of(schedule).check(schedule)

    def _path_of(self, schedule: Schedule) -> PathScheduler[Any]:
        return next((path for path in self.paths if isinstance(schedule, path.kind)), self.paths[0])


def _cheapest(paths: Sequence[PathScheduler[Any]]) -> Any:
    tilings, times = map(np.concatenate, zip(*(path.estimates() for path in paths), strict=True))
    if not len(tilings):
        anchor = paths[0].group.anchor
        raise UnsupportedGraphError(f"{anchor} has no tiling within the device's limit on shared memory")
    return tilings[times.argmin()]
