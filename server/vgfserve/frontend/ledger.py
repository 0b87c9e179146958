"""The one owner of the bytes that requests and answers hold, whichever protocol brought them."""

from vgfserve.errors import LimitError


class Ledger:
    """It counts by holder, so nothing can be given back twice, or by anyone else."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._used = 0
        self._held: dict[object, int] = {}

    @property
    def used(self) -> int:
        return self._used

    def admit(self, holder: object, size: int) -> None:
        """Lets a holder have this much in all, if there is room. Call it before the memory is taken."""
        others = self._used - self._held.get(holder, 0)
        if others + size > self._limit:
            raise LimitError(
                f"the server is overloaded: the request needs {size} bytes and {others} are queued; "
                f"the limit on queued bytes is {self._limit} (--max-queued-bytes)"
            )
        self._used, self._held[holder] = others + size, size

    def adjust(self, holder: object, size: int) -> None:
        """Corrects a holder's share to what it holds already, which cannot be refused."""
        self._used += size - self._held.get(holder, 0)
        self._held[holder] = size

    def release(self, holder: object) -> None:
        self._used -= self._held.pop(holder, 0)
