import pytest

from vgfserve.errors import LimitError
from vgfserve.frontend.ledger import Ledger
from vgfserve.protocol.board import Tally


@pytest.fixture
def cells():
    return memoryview(bytearray(16)).cast("q")


@pytest.fixture
def ledger(cells):
    ledger = Ledger(100, Tally(cells, 0))
    ledger.admit("first", 60)
    return ledger


def test_the_limit_may_be_reached_and_a_refusal_takes_nothing(ledger):
    with pytest.raises(LimitError, match=r"needs 41 bytes and 60 are queued.* 100 \(--max-queued-bytes\)"):
        ledger.admit("second", 41)
    ledger.admit("second", 40)
    assert ledger.used == 100


def test_a_holder_that_asks_again_is_counted_once_and_keeps_its_share_if_refused(ledger):
    ledger.admit("first", 90)
    with pytest.raises(LimitError, match="0 are queued"):
        ledger.admit("first", 101)
    assert ledger.used == 90


def test_nothing_is_given_back_twice_or_by_another(ledger):
    ledger.admit("second", 30)
    for holder in ("first", "first", "stranger"):
        ledger.release(holder)
        assert ledger.used == 30


def test_what_is_held_already_counts_even_beyond_the_limit(ledger):
    ledger.adjust("first", 150)
    ledger.adjust("never admitted", 7)
    assert ledger.used == 157
    with pytest.raises(LimitError):
        ledger.admit("second", 1)
    ledger.release("first")
    ledger.release("never admitted")
    assert ledger.used == 0


def test_front_ends_share_the_limit(ledger, cells):
    other = Ledger(100, Tally(cells, 1))
    with pytest.raises(LimitError, match="60 are queued"):
        other.admit("second", 41)
    other.admit("second", 40)
    assert (ledger.used, other.used) == (60, 40)
