"""The one owner of the bytes that requests and answers hold, whichever protocol brought them."""

from vgfserve.errors import LimitError, TooLargeError
from vgfserve.protocol.board import Tally


class Ledger:
    """It counts by holder, so nothing can be given back twice, or by anyone else.

    The limit is for all front ends together.
    """

    def __init__(self, limit: int, queued: Tally) -> None:
        self._limit = limit
        self._queued = queued
        self._held: dict[object, int] = {}

    @property
    def used(self) -> int:
        """By this front end."""
        return self._queued.own

    def admit(self, holder: object, size: int) -> None:
        """Lets a holder have this much in all, if there is room. Call it before the memory is taken."""
        held = self._held.get(holder, 0)
        # One that can never fit must not show to the other front ends, even for an instant.
        if size > self._limit or not self._queued.add_within(size - held, self._limit):
            raise (TooLargeError if size > self._limit else LimitError)(
                f"the server is overloaded: the request needs {size} bytes and {self._queued.total - held} "
                f"are queued; the limit on queued bytes is {self._limit} (--max-queued-bytes)"
            )
        self._held[holder] = size

    def admit_more(self, holder: object, size: int) -> None:
        self.admit(holder, self._held.get(holder, 0) + size)

    def adjust(self, holder: object, size: int) -> None:
        """Corrects a holder's share to what it holds already, which cannot be refused."""
        self._queued.add(size - self._held.get(holder, 0))
        self._held[holder] = size

    def release(self, holder: object) -> None:
        self._queued.add(-self._held.pop(holder, 0))
