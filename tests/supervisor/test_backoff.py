import time

from vgfserve.errors import LimitError
from vgfserve.supervisor.backoff import Failure


def test_the_pause_doubles_up_to_a_minute():
    failure, pauses = None, []
    for _ in range(8):
        failure = Failure.of(LimitError("full"), time.monotonic(), 1, failure)
        pauses.append(failure.pause)
    assert pauses == [1, 2, 4, 8, 16, 32, 60, 60]


def test_a_slow_failure_rests_five_times_as_long():
    now = time.monotonic()
    assert Failure.of(LimitError("slow"), now - 300, 1, None).retry_at >= now + 1500
