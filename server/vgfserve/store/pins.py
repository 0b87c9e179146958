"""Which version a bare name means, where that is not its newest."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from vgfserve.store.references import VERSION

_TEXT = re.compile(rf"({VERSION.pattern})(?: over ({VERSION.pattern}))?")


class Pin(NamedTuple):
    """An operator's pin lasts until it is cleared. A load's lasts until a version above `over` is stored."""

    version: int  # 0 if the pin's file is damaged
    over: int = 0

    @property
    def is_firm(self) -> bool:
        return not self.over

    def holds_among(self, versions: Sequence[int]) -> bool:
        return self.is_firm or (self.version in versions and max(versions) <= self.over)

    def encode(self) -> bytes:
        return (f"{self.version}\n" if self.is_firm else f"{self.version} over {self.over}\n").encode()

    @classmethod
    def decode(cls, data: bytes) -> "Pin":
        found = _TEXT.fullmatch(data.decode("utf-8-sig", errors="replace").strip())
        return cls(int(found[1]), int(found[2] or 0)) if found else cls(0)
