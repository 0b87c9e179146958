"""The versions that a bare name may mean, in the order in which they are tried."""

from collections.abc import Sequence
from typing import NamedTuple

from vgfserve.store.names import Record
from vgfserve.store.pins import Pin


class Lineup(NamedTuple):
    records: list[Record]
    pinned: int | None = None  # the version of the operator's pin, which need not exist

    @classmethod
    def of(cls, versions: Sequence[Record], pin: Pin | None) -> "Lineup":
        records = sorted(versions, reverse=True)
        if not pin or not pin.holds_among([record.version for record in records]):
            return cls(records)
        if not pin.is_firm:
            return cls(sorted(records, key=lambda record: record.version != pin.version))
        # Versions above the pin come last, since it is usually there to keep them out.
        return cls(sorted(records, key=lambda record: record.version > pin.version), pin.version)

    @property
    def pin_problem(self) -> str:
        if self.pinned is None or not self.records or self.records[0].version == self.pinned:
            return ""
        fault = "the name is pinned to this version, which is gone" if self.pinned else "its pin is damaged"
        return f"{fault}; pin another version, or clear the pin"
