"""State in slots. The program is `tally`: forward(amount, position) adds to one of four cells."""

from contextlib import ExitStack

import numpy as np
import pytest

from tests.support.programs import load_case
from vgfserve.gpu.fence import Fence
from vgfserve.runtime import (
    CompiledExecution,
    Context,
    DeviceTimeoutError,
    InvalidInputError,
    LimitExceededError,
    Limits,
    Session,
    UnsupportedError,
    UsageError,
    Workload,
)
from vgfserve.runtime._build import state
from vgfserve.runtime._build.state import SlabLayout
from vgfserve.runtime._workload.model import StateTensor

TALLY = Workload.from_vgf(load_case("sequences", "tally").program)
INITIAL = [10, 20, 30, 40]
SLOT_BYTES = 32


@pytest.fixture
def open_tally(context, monkeypatch):
    """A function from a slab's capacity to a CompiledExecution and its session. Nothing may outlast them."""
    before = context.object_count
    with ExitStack() as stack:

        def open_tally(capacity, limits=None):
            monkeypatch.setattr(state, "_MAX_CAPACITY", capacity)
            compiled = stack.enter_context(CompiledExecution(context, TALLY, limits=limits))
            return compiled, stack.enter_context(Session(context, compiled))

        yield open_tally
    assert context.object_count <= before


@pytest.fixture
def session(open_tally):
    return open_tally(4)[1]


def add(caller, amount, position, **options):
    return caller.call([amount], [position], **options)[0].tolist()


def read(caller):
    return caller.call(method="read")[0].tolist()


def fill(execution, *rows):
    amounts, positions = execution.inputs.values()
    amounts[: len(rows), 0], positions[: len(rows), 0] = zip(*rows, strict=True)


def test_the_workload_describes_its_methods_and_state():
    shapes = {
        name: ([each.shape for each in method.arguments], [each.shape for each in method.results])
        for name, method in TALLY.methods.items()
    }
    assert shapes == {"forward": ([(1,), (1,)], [(4,)]), "read": ([], [(4,)]), "load": ([(4,)], [])}
    [cells] = TALLY.state
    assert (cells.name, cells.dtype, cells.initial.tolist()) == ("cells", np.int64, INITIAL)


def test_methods_share_a_sequences_state_and_a_plain_call_starts_afresh(session):
    with session.sequence() as first, session.sequence() as second:
        assert add(first, 1, 0) == [11, 20, 30, 40]
        assert second.call([5, 6, 7, 2**62], method="load") == ()
        assert add(session, 100, 0) == add(session, 100, 0) == [110, 20, 30, 40]
        assert add(first, 2, -1) == read(first) == [11, 20, 30, 42]
        assert add(second, 1, 3) == [5, 6, 7, 2**62 + 1]
        assert read(session) == INITIAL


@pytest.mark.parametrize("capacity", [1, 4])
def test_a_batch_larger_than_a_slab_starts_every_row_afresh(open_tally, capacity):
    _, session = open_tally(capacity)
    amounts, positions = np.arange(1, 12), np.arange(11) % 4
    with session.sequence() as bystander:
        add(bystander, 7, 1)

        [cells] = session.call(amounts[:, None], positions[:, None])

        np.testing.assert_array_equal(cells, INITIAL + np.eye(4)[positions] * amounts[:, None])
        assert read(bystander) == [10, 27, 30, 40]


def test_a_slot_that_is_used_again_is_reset(open_tally):
    compiled, session = open_tally(1)
    slabs = set()
    for _ in range(3):
        with session.sequence() as sequence:
            assert add(sequence, 1, 2) == [10, 20, 31, 40]
            slabs.add(sequence.slab)
    assert len(slabs) == 1
    compiled.close()
    assert read(session) == INITIAL


def test_state_without_initial_values_is_reset_to_zeros(context):
    with Session(context, Workload.from_vgf(load_case("programs", "running_total").program)) as session:
        for _ in range(2):
            with session.sequence() as sequence:
                assert sequence.call([[1, 2, 3, 4]])[0].tolist() == [[2, 4, 6, 8]]


def test_sequences_share_a_batch_in_any_order_and_padding_touches_none(session):
    execution = session.stage(4, method="forward")
    a, b, c = sequences = [session.sequence() for _ in range(3)]
    fill(execution, (1, 0), (2, 1), (3, 2), (0, 99))
    execution.run(sequences=sequences)

    # The rows of b and c keep their inputs, and would run on them again if they kept their slots too.
    fill(execution, (100, 3))
    execution.run(sequences=[c])

    assert execution.outputs["output_0"][0].tolist() == [10, 20, 33, 140]
    execution.run(rows=0)
    assert [read(each) for each in (a, b, c)] == [[11, 20, 30, 40], [10, 22, 30, 40], [10, 20, 33, 140]]


@pytest.mark.parametrize("index", [4, -5, 2**32, -(2**63)])
def test_an_index_out_of_range_fails_its_row_and_touches_no_neighbour(session, index):
    execution = session.stage(4, method="forward")
    sequences = [session.sequence() for _ in range(3)]
    fill(execution, (1, 3), (1000, index), (2, 0))

    with pytest.raises(InvalidInputError, match=r"row 1: .*outside \[-4, 3\]"):
        execution.run(sequences=sequences)

    assert list(execution.failures()) == [1]
    assert [read(each) for each in sequences[::2]] == [[10, 20, 30, 41], [12, 20, 30, 40]]


def test_only_a_call_that_has_started_ends_its_sequence(session):
    sequence = session.sequence()
    add(sequence, 1, 0)
    with pytest.raises(InvalidInputError, match="a sequence takes no batch axis"):
        sequence.call([[1]], [[0]])
    with pytest.raises(InvalidInputError, match="no method"):
        sequence.call(method="write")
    assert read(sequence) == [11, 20, 30, 40]

    with pytest.raises(InvalidInputError, match="outside"):
        add(sequence, 1, 4)

    assert sequence.closed
    with pytest.raises(UsageError, match=r"ended when a call failed \(.*outside"):
        read(sequence)


def test_a_slot_is_kept_until_the_fence_of_a_call_that_timed_out(open_tally, monkeypatch):
    _, session = open_tally(1)
    sequence = session.sequence()
    add(sequence, 1, 0)
    with monkeypatch.context() as patch, pytest.raises(DeviceTimeoutError):
        patch.setattr(Fence, "finished", lambda fence, timeout=0: not fence.pending)
        add(sequence, 1, 0, timeout=0)
    assert sequence.closed

    with session.sequence() as meanwhile:
        assert meanwhile.slab is not sequence.slab
        assert add(meanwhile, 5, 1) == [10, 25, 30, 40]  # it first waits for that fence
        with session.sequence() as later:
            assert later.slab is sequence.slab
            assert read(later) == INITIAL


def test_sequences_that_cannot_share_a_batch_are_refused(context, open_tally):
    compiled, session = open_tally(2)
    execution = session.stage(2, method="forward")
    a, b, elsewhere, closed = (session.sequence() for _ in range(4))
    closed.close()
    with Session(context, TALLY) as stranger:
        for sequences, message in [
            ([a, a], "only one row"),
            ([a, elsewhere], "same `slab`"),
            ([a, b, elsewhere], "3 rows do not fit"),
            ([closed], "closed"),
            ([stranger.sequence()], "another CompiledExecution"),
        ]:
            with pytest.raises(UsageError, match=message):
                execution.submit(sequences=sequences)
    with pytest.raises(UsageError, match="must be at most 2"):
        compiled.compile(4)

    with Session(context, compiled) as sibling:
        theirs = sibling.stage(method="forward")
        fill(theirs, (1, 0))
        theirs.submit(sequences=[a])
        with pytest.raises(UsageError, match="in flight"):
            execution.submit(sequences=[a])
        theirs.wait()
    assert read(a) == [11, 20, 30, 40]


def test_slabs_come_on_demand_count_as_the_models_memory_and_go_when_empty(open_tally):
    compiled, session = open_tally(2)
    assert compiled.device_bytes == 0
    slab, initial = 3 * SLOT_BYTES, SLOT_BYTES  # two slots and the scratch one

    sequences = [session.sequence() for _ in range(5)]
    assert compiled.device_bytes == 3 * slab + initial

    for sequence in sequences:
        sequence.close()
    assert compiled.device_bytes == slab + initial


def test_the_limit_on_memory_bounds_the_sequences(open_tally):
    compiled, session = open_tally(2, Limits(max_device_bytes=1024))
    assert read(session) == INITIAL
    sequences = []
    with pytest.raises(LimitExceededError, match="limit on device memory"):
        sequences.extend(session.sequence() for _ in range(32))
    assert compiled.device_bytes <= 1024

    sequences.pop().close()
    assert read(session.sequence()) == INITIAL


def test_an_execution_outlives_the_slabs_that_it_has_run_on(open_tally):
    _, session = open_tally(1)
    for _ in range(3):
        sequences = [session.sequence() for _ in range(6)]
        for step in 1, 2:
            assert [add(each, n, 0)[0] for n, each in enumerate(sequences)] == [
                10 + step * n for n in range(6)
            ]
        for sequence in sequences:
            sequence.close()


@pytest.mark.parametrize(
    ("megabytes", "binding", "limit", "capacity", "scratch"),
    [
        (1, 128, None, 32, 32),
        (12, 4096, None, 32, 32),  # a small language model's cache
        (12, 4096, 1024, 16, 16),
        (16, 4096, None, 16, 16),
        (8, 64, None, 4, 4),
        (8, 4096, 100, 2, 2),
        (200, 128, None, 1, None),
    ],
)
def test_a_slab_fits_a_binding_and_leaves_room_for_weights(megabytes, binding, limit, capacity, scratch):
    tensor = StateTensor("cache", np.dtype(np.uint8), (megabytes << 20,), None)
    layout = SlabLayout.choose([tensor], binding << 20, limit and limit << 20)
    assert (layout.capacity, layout.scratch) == (capacity, scratch)


def test_a_prepared_execution_refuses_state(context, session):
    bindings = session.create_binding_set()
    with ExitStack() as tensors, pytest.raises(UnsupportedError, match="use `call`, `sequence` or `stage`"):
        for resource in TALLY.resources:
            bindings.bind_tensor(resource, tensors.enter_context(context.create_tensor(resource)))
        session.prepare(bindings)


def test_closing_a_context_ends_a_sequence_in_flight():
    with Context.create(backend="compute") as context:
        session = Session(context, TALLY)
        sequence = session.sequence()
        session.stage(method="forward").submit(sequences=[sequence])
    with pytest.raises(UsageError, match="closed"):
        read(sequence)
