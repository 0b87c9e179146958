"""Opening a device and a back end, the disk cache, and closing."""

import numpy as np
import pytest

from tests.support.workloads import adder, bind_all, sandwich, sandwich_answer
from vgfserve.compiler import DiskCache
from vgfserve.runtime import Context, DeviceUnavailableError, Session, UsageError, list_devices

X = np.int32([1, 2, 3, 4])


def test_a_device_is_opened_by_its_index(context):
    listed = list_devices()[context.info.index]
    with Context.create(str(listed.index)) as opened:
        assert (opened.info.uuid, opened.info.name) == (listed.uuid, listed.name)


def test_falling_back_to_the_cpu_is_never_silent(context, caplog):
    if not context.info.is_cpu:
        pytest.skip("this machine has a GPU")
    caplog.clear()
    Context.create("cpu").close()
    assert not caplog.records
    Context.create().close()
    assert "No GPU was found" in caplog.text
    with pytest.raises(DeviceUnavailableError, match=r"matches 'gpu' \(found 0: llvmpipe"):
        Context.create("gpu")


def test_auto_does_not_choose_emulation(graph_context):
    with Context.create() as context:
        assert context.backend == ("data-graph" if context.info.data_graph else "compute")


def test_a_back_end_that_cannot_be_had_says_why(cpu_context, monkeypatch):
    with pytest.raises(UsageError, match="auto, compute or data-graph, not 'cuda'"):
        Context.create(backend="cuda")
    monkeypatch.setattr("vgfserve.runtime._context.context.find_emulation_layers", lambda: False)
    with pytest.raises(DeviceUnavailableError, match=r"Install vgf-serve\[emulation\]"):
        Context.create("cpu", "data-graph")


@pytest.mark.parametrize(
    ("variable", "argument", "wanted"),
    [
        ("", None, None),
        ("auto", None, None),
        (" ON ", None, True),
        ("off", None, False),
        ("on", False, False),
        ("off", True, True),
    ],
)
def test_cooperative_matrices_follow_the_argument_then_the_variable(monkeypatch, variable, argument, wanted):
    monkeypatch.setenv("VGF_COOPERATIVE_MATRIX", variable)
    with Context.create(cooperative_matrix=argument) as context:
        offered = list_devices()[context.info.index]
        expected = offered.cooperative_matrix and (not offered.is_cpu if wanted is None else wanted)
        assert context.info.cooperative_matrix == ("cooperativeMatrix" in context.features) == expected


def test_a_misspelt_matrix_setting_is_refused(monkeypatch):
    monkeypatch.setenv("VGF_COOPERATIVE_MATRIX", "yes")
    with pytest.raises(UsageError, match="VGF_COOPERATIVE_MATRIX must be auto, on or off, not 'yes'"):
        Context.create()


def test_a_later_context_reads_the_disk_cache_and_rebuilds_what_is_damaged(tmp_path, monkeypatch):
    written, put = [], DiskCache.put
    monkeypatch.setattr(
        DiskCache, "put", lambda cache, key, data: (written.append(key), put(cache, key, data))
    )

    def entries_written():
        written.clear()
        with Context.create(backend="compute", cache_dir=tmp_path) as context:
            assert np.array_equal(Session(context, sandwich()).run({"x": X})["y"], sandwich_answer(X))
        return set(written)

    first = entries_written()
    assert first
    assert not entries_written()
    for path in filter(lambda path: path.is_file(), tmp_path.rglob("*")):
        path.write_bytes(path.read_bytes()[:-3])
    assert entries_written() == first


def test_closing_a_context_closes_all_that_was_made_from_it():
    with Context.create() as context:
        session = Session(context, adder())
        bindings, allocations = bind_all(session)
        prepared, staged = session.prepare(bindings), session.stage()
        answer = staged.outputs["y"]
        prepared.submit()
        staged.submit()
    assert all(each.closed for each in (session, prepared, staged, *allocations.values()))
    assert answer.tolist() == [[10, 20, 30, 40]]
    del answer
    assert (context.object_count, context.memory_used) == (0, 0)
    context.close()
    session.close()
    with pytest.raises(UsageError, match="Context is closed"):
        Session(context, adder())
