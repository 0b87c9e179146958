import math
from types import SimpleNamespace

import numpy as np
import pytest

from vgfserve.gpu.pace import Pace


@pytest.mark.parametrize("grid", [(1000, 1, 1), (7, 9, 1), (3, 5, 11), (1, 1, 40)])
@pytest.mark.parametrize("multiprocessors", [1, 4])
@pytest.mark.parametrize("work", [10**8, 10**9, 7 * 10**9])
def test_the_pieces_of_a_grid_cover_it_once_and_are_short(grid, multiprocessors, work):
    pace, covered = Pace(multiprocessors), np.zeros(grid, int)
    for first, size in pace.cut_grid(grid, work):
        assert pace.dispatch_seconds(size, work) <= pace.submit_seconds
        assert (np.add(first, size) <= grid).all()
        covered[tuple(slice(start, start + count) for start, count in zip(first, size, strict=True))] += 1
    assert (covered == 1).all()


def test_workgroups_that_are_each_too_long_still_fill_the_device():
    assert [size for _, size in Pace(4).cut_grid((10, 1, 1), 10**12)] == [(4, 1, 1), (4, 1, 1), (2, 1, 1)]


def test_a_dispatch_of_unknown_work_is_never_cut():
    assert list(Pace(1, 1e-9).cut_grid((9, 9, 9), 0)) == [((0, 0, 0), (9, 9, 9))]


def test_a_copy_is_cut_at_whole_pages():
    assert list(Pace(1, 2.5e-6).cut_bytes(20_001)) == [(0, 8192), (8192, 8192), (16_384, 3617)]


@pytest.mark.parametrize(
    ("kind", "reported", "pace"),
    [
        ("integrated", 12, Pace(12, 0.25)),
        ("discrete", None, Pace(16, 0.25)),
        ("integrated", None, Pace(2, 0.25)),
        ("cpu", None, Pace(2, math.inf)),
    ],
)
def test_a_gpu_of_unknown_size_counts_as_small_and_a_cpu_has_no_watchdog(kind, reported, pace):
    info = SimpleNamespace(kind=kind, is_cpu=kind == "cpu")
    assert Pace.of(SimpleNamespace(info=info, multiprocessors=reported)) == pace
