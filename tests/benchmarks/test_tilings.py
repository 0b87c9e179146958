"""The commands that refit the cost model."""

from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest

from benchmarks.tilings import fit
from benchmarks.tilings.take import Survey
from tests.compiler.test_tilings import CASES
from vgfserve.compiler.schedule.costs import TERMS
from vgfserve.compiler.schedule.fitted import WEIGHTS
from vgfserve.runtime import Context
from vgfserve.runtime._context.context import device_of


def test_the_compilers_weights_are_the_fit_of_the_stored_timings():
    weights = fit.fit(fit.read_timings(Path(fit.__file__).with_name("timings.csv")))

    assert weights.keys() == WEIGHTS.keys()
    for key, each in weights.items():
        assert each == pytest.approx(WEIGHTS[key], rel=0.01)


def test_each_round_of_a_survey_times_another_tiling(tmp_path):
    with Context.create() as context:
        if not device_of(context).target.matrix_shape("fp16"):
            pytest.skip("the device has no cooperative matrices")
    vgf, inputs, _ = CASES["one-row"]()
    (tmp_path / "model.vgf").write_bytes(vgf)
    for number, requests in enumerate(inputs):
        np.save(tmp_path / f"input_{number}.npy", requests[0])

    Survey(tmp_path, 2, 0.05, nullcontext()).run("auto", 4, tmp_path / "timings.csv")

    rows = fit.read_timings(tmp_path / "timings.csv")
    assert all(float(row.pop("microseconds")) > 0 for row in rows)
    assert {(row["rows"], row["columns"], row["depth"]) for row in rows} == {("2", "40", "200")}
    assert len({tuple(row.values()) for row in rows}) == 4
    assert {row["path"] for row in rows} == set(TERMS)
