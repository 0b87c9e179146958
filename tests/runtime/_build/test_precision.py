"""Choosing a precision level in the library."""

import pytest

from tests.support import toys
from vgfserve.compiler import compile as compiling
from vgfserve.runtime import (
    CompiledExecution,
    Context,
    Precision,
    Session,
    SessionOptions,
    UnsupportedError,
    UsageError,
    Workload,
)


def test_a_level_is_named_in_any_case():
    assert SessionOptions().precision is Precision.DEFAULT
    assert SessionOptions(precision=" Fast").precision is Precision.FAST
    with pytest.raises(UsageError, match="strict, default or fast, not 'tf32'"):
        SessionOptions(precision="tf32")


def test_each_level_has_its_own_program_in_the_disk_cache(tmp_path, monkeypatch):
    compiled_at, compile_ = [], compiling._compile

    def noting(module, shapes, settings):
        compiled_at.append(settings.options.precision)
        return compile_(module, shapes, settings)

    monkeypatch.setattr(compiling, "_compile", noting)
    workload = Workload.from_vgf(toys.absolute())
    with Context.create(backend="compute", cache_dir=tmp_path) as context:
        for level in [*Precision, *Precision]:
            with Session(context, workload, SessionOptions(precision=level)) as session:
                assert session.run(toys.negatives(3))["output_0"].tolist() == [3] * 4
    assert compiled_at == list(Precision)


@pytest.mark.parametrize("level", ["strict", "fast"])
def test_a_driver_cannot_be_held_to_a_level(graph_context, level):
    workload = Workload.from_vgf(toys.absolute())
    with CompiledExecution(graph_context, workload) as compiled:
        assert compiled.precision is None
    with pytest.raises(UnsupportedError, match=f"{level} precision needs the compute back end"):
        CompiledExecution(graph_context, workload, options=SessionOptions(precision=level))
