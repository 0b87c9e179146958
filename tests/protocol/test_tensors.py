import itertools
import pickle

import numpy as np

from vgfserve.protocol.tensors import Payload, Tensor, TensorSpec

LARGE = 1 << 16
SIZES = [3, LARGE, 1, 0, 2, LARGE + 1, 5]
EDGES = [0, *itertools.accumulate(SIZES)]
DATA = np.random.default_rng(0).bytes(EDGES[-1])


def scattered():
    first, *rest = (memoryview(DATA)[start:stop] for start, stop in itertools.pairwise(EDGES))
    payload = Payload(first)
    for piece in rest:
        payload.append(piece)
    return payload


def joined(payload):
    return b"".join(payload.pieces)


def test_a_part_may_start_and_stop_anywhere():
    payload = scattered()
    cuts = sorted({edge + step for edge in EDGES for step in (-1, 0, 1)} & set(range(len(DATA) + 1)))
    for start, stop in itertools.combinations_with_replacement(cuts, 2):
        part = payload.part(start, stop)
        assert (len(part), joined(part)) == (stop - start, DATA[start:stop])
    assert joined(payload.part(2, LARGE + 9).part(1, LARGE + 4)) == DATA[3 : LARGE + 6]


def test_large_pieces_are_never_copied():
    pieces = scattered().part(1, len(DATA) - 1).pieces
    assert [piece.obj is DATA for piece in pieces if len(piece) >= LARGE] == [True, True]


def test_tiny_pieces_are_merged_and_let_go_of_their_messages():
    payload, message = Payload(), bytearray(b"ab")
    for _ in range(1000):
        payload.append(memoryview(message)[:1])
    message.clear()  # this raises while anything has a view of it
    assert len(payload.pieces) <= 2
    assert (len(payload), joined(payload)) == (1000, b"a" * 1000)


def test_views_can_be_pickled():
    tensor = Tensor("y", np.dtype(np.uint8), (4,), memoryview(DATA)[1:5])
    payload, copy = pickle.loads(pickle.dumps((scattered().part(1, len(DATA)), tensor)))
    assert (len(payload), joined(payload)) == (len(DATA) - 1, DATA[1:])
    assert copy == tensor


def test_a_dynamic_tensor_has_no_static_bytes():
    sizes = [TensorSpec("x", np.dtype(np.int16), shape).static_bytes for shape in [(2, 3), (), (-1, -1)]]
    assert sizes == [12, 2, 0]
